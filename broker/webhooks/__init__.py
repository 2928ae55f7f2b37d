"""Webhooks: the feed, pushed to partners by the jobs. Writers never touch these tables."""
