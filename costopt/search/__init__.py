"""The search space, the objective, pruning, stored studies and workers."""
