"""What tokens did, from an API server's audit log. Whoever calls this opens the files and connections."""
