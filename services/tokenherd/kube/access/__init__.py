"""Who may do what on a cluster: its RBAC, its authorisers and the guard."""
