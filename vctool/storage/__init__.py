"""The `.npz` container and its migrations, the cache, manifests, and output files with their provenance."""
