apiVersion: v2
name: tokenherd
description: Keeps Kubernetes ServiceAccounts, their RBAC and their tokens correct.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
