"""Finds where in the corpus each token of a row came from."""
