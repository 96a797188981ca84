"""The ledger format: its tables, and how they are written and found."""
