"""Chooses a law by forecasting the largest runs, and records what the choice is good for."""
