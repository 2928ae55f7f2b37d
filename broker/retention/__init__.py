"""Retention policies, legal holds, reviews, certified disposal and erasure."""
