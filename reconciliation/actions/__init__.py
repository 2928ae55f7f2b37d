"""Loads and validates the actions file, and builds the catalog of what it declares."""
