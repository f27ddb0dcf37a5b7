"""What tokenherd generates for installing: CRDs, admission policies, RBAC and event schemas."""
