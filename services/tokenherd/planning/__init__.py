"""The planner, which all sources share. It does no I/O. Start with planner.py."""
