#!/bin/sh
# The startup probe of one of three servers, which paces a rolling update.
# Its arguments are monitoring addresses: this server's, then those of all three.
set -eu

own=$1
shift

ask() { timeout "${2:-20}" wget -q -O - "http://$1"; }
# A server that does not answer must leave time to ask the others.
is_a_member() { for server; do ask "$server/jsz" 3 || true; done | grep -q "\"$SERVER_NAME\""; }
has_no_route() { ask "$own/routez" | grep -q '"num_routes": *0,'; }

# NATS 2.10 can leave out a server that joins during the first election, and yet call it healthy.
# Only a restart of that server mends it.
ask "$own/healthz" && is_a_member "$@" && exit

# After a change of TLS or of the routes password, the first new server cannot join the two old ones.
# It would wait for ever, so it lets the update go on. The second new server then makes a majority with it.
has_no_route
healthy=0
for server; do
  if ask "$server/healthz" 5; then healthy=$((healthy + 1)); fi
done
[ "$healthy" -ge 2 ]
sleep 3  # A route is tried every second.
has_no_route
