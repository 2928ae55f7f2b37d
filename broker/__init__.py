# The only source of the version: both distributions read it from here when they are built.
__version__ = "0.2.0"
