"""Waveforms in memory, and decoding and encoding audio files."""
