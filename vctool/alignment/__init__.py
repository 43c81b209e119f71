"""Time alignment of two speakers' utterances, and the parallel corpus that results."""
