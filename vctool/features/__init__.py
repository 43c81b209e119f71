"""Acoustic features of one recording: their types, WORLD and causal analysis, F0 tracking and segmentation."""
