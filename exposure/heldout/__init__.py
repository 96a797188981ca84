"""Held-out sets, and where their items stand in rows or in a corpus."""
