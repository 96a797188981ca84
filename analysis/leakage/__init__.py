"""Which held-out items a run trained on."""
