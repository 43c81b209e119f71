"""Waveform synthesis from features: the vocoders, unit selection and differential filtering."""
