"""What `tokenherd plan` runs: the real planner and writer, on a cluster in memory."""
