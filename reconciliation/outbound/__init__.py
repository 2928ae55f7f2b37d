"""Calls to other systems, each bounded by a deadline."""
