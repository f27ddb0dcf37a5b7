#!/bin/sh
# Starts nats-server with these arguments. It parses the environment variables that its configuration names
# as more configuration, and quotes them in its errors. So a password must be plain, and is put in quotes.
set -eu

require_plain() {
  case $2 in
    *[!A-Za-z0-9_-]*) ;;
    ????????????????*) return ;;
  esac
  echo "error: $1 must be 16 or more letters, digits, '-' and '_'" >&2
  exit 2
}

require_plain SERVICES_PASSWORD "${SERVICES_PASSWORD-}"
require_plain AUDIT_PASSWORD "${AUDIT_PASSWORD-}"
export SERVICES_PASSWORD="'$SERVICES_PASSWORD'" AUDIT_PASSWORD="'$AUDIT_PASSWORD'"

if [ -n "${PEERS-}" ]; then
  require_plain ROUTES_PASSWORD "${ROUTES_PASSWORD-}"
  routes=
  for peer in $PEERS; do
    routes="$routes'nats://routes:$ROUTES_PASSWORD@$peer',"
  done
  export ROUTES="[$routes]" ROUTES_PASSWORD="'$ROUTES_PASSWORD'" SERVER_NAME="'$SERVER_NAME'"
fi

exec nats-server "$@"
