"""One transaction each. A service that affects what is kept calls `lock_retention` first."""
