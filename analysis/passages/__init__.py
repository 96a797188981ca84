"""Estimates from the passage sketch. docs/passages.md has the method."""
