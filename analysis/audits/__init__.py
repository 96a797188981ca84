"""From a ledger to its counts and findings."""
