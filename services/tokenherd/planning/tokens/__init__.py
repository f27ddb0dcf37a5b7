"""Planning tokens: issuing, renewing and revoking them."""
