"""Batch processing: worker pools, cached features, inputs and outputs."""
