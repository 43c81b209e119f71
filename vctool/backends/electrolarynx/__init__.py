"""All that is particular to converting electrolarynx speech."""
