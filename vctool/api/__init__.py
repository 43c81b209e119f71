"""The Python API, one module a verb."""
