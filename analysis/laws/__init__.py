"""What counts are worth: effective data."""
