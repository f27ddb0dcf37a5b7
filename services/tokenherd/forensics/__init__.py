"""Working out what happened: to an owner, from its events, and to a token, from what a cluster says."""
