"""Memory-mapped ids, length buckets and padded batches."""
