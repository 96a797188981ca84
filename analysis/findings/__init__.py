"""Names what a loader did wrong, and the shape of a run's repetition."""
