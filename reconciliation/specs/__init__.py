"""The schema of the actions file, and its value types: expressions, templates and JSON Schemas."""
