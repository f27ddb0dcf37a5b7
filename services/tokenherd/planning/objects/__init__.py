"""Planning ServiceAccounts and RBAC: making them, and removing them."""
