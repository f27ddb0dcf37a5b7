"""The answers to a planner's questions. A process's reconciles share them."""
