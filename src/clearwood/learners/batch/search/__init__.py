"""The search for the best tree of a given size, which runs on the pruning sample."""
