"""From a dataset to batches: the loader, its workers, and the collator that all callers share."""
