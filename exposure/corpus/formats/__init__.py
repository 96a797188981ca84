"""Readers for the files that corpora come in."""
