"""From a step to its data, from data to its steps, and from one run to another."""
