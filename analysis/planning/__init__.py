"""Turns a fit or a contract into a run to train."""
