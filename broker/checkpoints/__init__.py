"""Signing keys, and the signed checkpoints over events and the audit log."""
