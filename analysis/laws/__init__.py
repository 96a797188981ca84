"""What counts are worth: effective data, and the scaling laws."""
