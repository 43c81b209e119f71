"""The `neural` back-end: a content encoder, retrieval from the target's frames, and a waveform decoder."""
