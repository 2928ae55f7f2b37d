"""The only code that can call a provider. import-linter forbids recovery to import it."""
