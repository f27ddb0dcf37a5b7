#!/usr/bin/env bash
# plain-yaml.sh HELM CHART: prints the chart, with its default values, for `kubectl apply`.
set -euo pipefail
cat <<END
# Generated from the Helm chart. docs/install.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: tokenherd
  labels:
    pod-security.kubernetes.io/enforce: restricted
END
"$1" template tokenherd "$2" --namespace tokenherd | sed '/^# Source: /d'
