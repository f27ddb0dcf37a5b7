"""The audit events of a plan: what they say, who asked, and how they survive a crash."""
