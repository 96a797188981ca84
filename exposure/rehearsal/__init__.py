"""Drives a loader with no model, over simulated ranks, to find its faults before training."""
