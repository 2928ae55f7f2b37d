"""Functions that run in a `Worker` process, with Django configured for one of the ledgers."""
