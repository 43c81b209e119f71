"""Finding, naming, pairing and filtering recordings, and building a parallel corpus from them."""
