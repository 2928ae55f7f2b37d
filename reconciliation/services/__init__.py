"""Transactions on effects other than dispatch and recovery. Staff decisions are audited."""
