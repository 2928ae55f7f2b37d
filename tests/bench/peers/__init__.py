"""The alternative implementations that the broker is compared with."""
