"""The `ensemble` back-end and its component models."""
