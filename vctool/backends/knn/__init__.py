"""Speaker-independent conversion to the target, trained on the target's recordings alone."""
