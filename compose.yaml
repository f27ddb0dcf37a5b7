# tokenherd against the current context of your kubeconfig. docs/install.md has the steps.
name: tokenherd

x-tokenherd: &tokenherd
  build: .
  # So that a cluster on 127.0.0.1, as kind's and the sandbox's are, can be reached.
  network_mode: host
  # Yours, so that it can read your kubeconfig.
  user: ${HOST_USER:?run make .env}
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  depends_on: [nats]
  volumes:
    - type: bind
      source: ${KUBECONFIG:-~/.kube/config}
      target: /etc/tokenherd/kubeconfig
      read_only: true

x-settings: &settings
  KUBECONFIG: /etc/tokenherd/kubeconfig
  NATS_URL: nats://127.0.0.1:${NATS_PORT:-4222}
  NATS_USER: tokenherd
  NATS_PASSWORD: ${SERVICES_PASSWORD:?run make .env}
  TOKENHERD_NAME: ${TOKENHERD_NAME:-}
  TOKENHERD_SOURCES: ${TOKENHERD_SOURCES:-managedtoken}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://127.0.0.1:${OTLP_PORT:-4318}

services:
  nats:
    image: nats:2.15.1-alpine
    entrypoint: [sh, /etc/nats/start-nats.sh]
    command: [--config, /etc/nats/nats.conf]
    environment:
      SERVICES_PASSWORD: ${SERVICES_PASSWORD:?run make .env}
      AUDIT_PASSWORD: ${AUDIT_PASSWORD:?run make .env}
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes:
      - ./deploy/compose/nats.conf:/etc/nats/nats.conf:ro
      - ./deploy/chart/files/accounts.conf:/etc/nats/accounts.conf:ro
      - ./deploy/chart/files/start-nats.sh:/etc/nats/start-nats.sh:ro
      - nats:/data
    restart: unless-stopped

  watcher:
    <<: *tokenherd
    command: [watcher, "--listen=127.0.0.1:${WATCHER_PORT:-9480}"]
    environment: *settings

  reconciler-1:
    <<: *tokenherd
    command: [reconciler, "--listen=127.0.0.1:${RECONCILER_1_PORT:-9481}"]
    environment: *settings

  reconciler-2:
    <<: *tokenherd
    command: [reconciler, "--listen=127.0.0.1:${RECONCILER_2_PORT:-9482}"]
    environment: *settings

  # It has the audit readers' login, and no kubeconfig.
  consumer:
    <<: *tokenherd
    entrypoint: [python, /examples/siem.py]
    command: []
    environment:
      AUDIT_URLS: nats://audit:${AUDIT_PASSWORD:?run make .env}@127.0.0.1:${NATS_PORT:-4222}
    volumes: ["./examples/consumers:/examples:ro"]

  traces:
    image: jaegertracing/jaeger:2.10.0
    ports:
      - 127.0.0.1:${TRACES_PORT:-16686}:16686
      - 127.0.0.1:${OTLP_PORT:-4318}:4318
    restart: unless-stopped

volumes:
  nats:
