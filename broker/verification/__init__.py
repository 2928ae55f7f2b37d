"""Ledger verification: every app's integrity checks in one snapshot, and each run's result."""
