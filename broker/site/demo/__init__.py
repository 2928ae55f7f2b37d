"""The `demo` command: a temporary broker, a mock billing system, and seeded sample data."""
