"""Run tables: made from ledgers, or read as people keep them."""
