"""Pure decisions that every source shares: from what is wanted and seen, to steps."""
