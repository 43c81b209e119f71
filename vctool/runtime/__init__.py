"""Process-level concerns: signals, threads and atomic file writes."""
