"""Resolving an `UNKNOWN` effect by reading its verifier again. It never calls the provider."""
