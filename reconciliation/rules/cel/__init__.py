"""The Common Expression Language (CEL), evaluated over JSON values.

An expression yields the value that the CEL specification gives it, or fails. It fails in two cases
where the specification has a value that would mislead: see `compiler.Options`.
"""
