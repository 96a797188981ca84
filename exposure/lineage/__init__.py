"""From a batch to its counts and source ranges. Pure arrays: no torch, no files."""
