"""The settings: their schema, and loading them from YAML and `--set`."""
