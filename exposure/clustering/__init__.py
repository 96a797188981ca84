"""Near-duplicate clusters of a corpus. See docs/near-duplicates.md."""
