"""Backup and restore of the database and the keys, as one file."""
