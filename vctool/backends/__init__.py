"""The back-ends. `base` has their interfaces, and `registry` finds one by its name."""
