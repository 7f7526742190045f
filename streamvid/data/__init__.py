"""What users hold: a dataset, and the writer of shards."""
