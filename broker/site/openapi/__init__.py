"""Assembles the OpenAPI document, and serves /docs. A server imports only `views` at startup."""
