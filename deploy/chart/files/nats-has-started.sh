#!/bin/sh
# The startup probe of one of three servers, which paces a rolling update.
# Its arguments are monitoring addresses: this server's, then those of all three.
set -eu

own=$1
shift

ask() { wget -q -O - "http://$1"; }
has_no_route() { ask "$own/routez" | grep -q '"num_routes": *0,'; }

ask "$own/healthz" && exit

# After a change of TLS or of the routes password, the first new server cannot join the two old ones.
# It would wait for ever, so it lets the update go on. The second new server then makes a majority with it.
has_no_route
healthy=0
for server; do
  if ask "$server/healthz"; then healthy=$((healthy + 1)); fi
done
[ "$healthy" -ge 2 ]
sleep 3  # A route is tried every second.
has_no_route
