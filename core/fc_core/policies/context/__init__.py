"""What the model's window holds: pruning, compaction and the provider's cache."""
