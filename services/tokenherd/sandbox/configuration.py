"""The flags and files of the Kubernetes servers. Paths are relative to the sandbox's folder."""

import base64

import yaml

from tokenherd.embedded_nats.ports import LOOPBACK

ADMIN = "admin"
CONTROLLER_MANAGER = "system:kube-controller-manager"

# etcd asks for no credential, so it listens only on sockets in the private folder. It insists on HOST:PORT,
# and takes that as the file's name.
ETCD_CLIENTS = "unix://etcd-clients:0"
ETCD_PEERS = "unix://etcd-peers:0"
ETCD_FLAGS = (
    "--data-dir=etcd",
    f"--listen-client-urls={ETCD_CLIENTS}",
    f"--advertise-client-urls={ETCD_CLIENTS}",
    f"--listen-peer-urls={ETCD_PEERS}",
    f"--initial-advertise-peer-urls={ETCD_PEERS}",
    f"--initial-cluster=default={ETCD_PEERS}",
    "--enable-grpc-gateway=false",
    "--unsafe-no-fsync",
    "--logger=zap",
    # A lone member still waits for an election, and a quicker heartbeat would cost CPU for nothing.
    "--heartbeat-interval=100",
    "--election-timeout=500",
)

APISERVER_FLAGS = (
    f"--etcd-servers={ETCD_CLIENTS}",
    f"--bind-address={LOOPBACK}",
    f"--advertise-address={LOOPBACK}",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.0.0.0/24",
    "--authorization-mode=RBAC",
    "--tls-cert-file=apiserver.crt",
    "--tls-private-key-file=apiserver.key",
    "--client-ca-file=ca.crt",
    "--token-auth-file=tokens.csv",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=signing.key",
    "--service-account-signing-key-file=signing.key",
    "--profiling=false",
)

AUDIT_FLAGS = (
    "--audit-policy-file=audit-policy.yaml",
    "--audit-log-path=audit.log",
    "--audit-log-mode=blocking",
    "--audit-log-maxsize=100000",  # Megabytes: readers follow one file, so it must not rotate.
)
AUDIT_POLICY = f"""\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    users: ["system:apiserver", "{CONTROLLER_MANAGER}"]
    verbs: [get, list, watch]
  - level: Metadata
"""

CONTROLLERS = (
    "clusterrole-aggregation-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "serviceaccount-token-controller",
)
CONTROLLER_MANAGER_FLAGS = (
    "--kubeconfig=controller-manager.kubeconfig",
    f"--controllers={','.join(CONTROLLERS)}",
    "--service-account-private-key-file=signing.key",
    "--root-ca-file=ca.crt",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
)


def token_file(tokens: dict[str, str]) -> str:
    """Makes an administrator of each user in `tokens`."""
    return "".join(f"{token},{user},{user},system:masters\n" for user, token in tokens.items())


def kubeconfig(server: str, ca_pem: str, token: str) -> str:
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(ca_pem.encode()).decode()}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
    )
