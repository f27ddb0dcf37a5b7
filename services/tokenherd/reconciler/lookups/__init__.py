"""The answers to the planner's lookups. A process's reconciles share them."""
