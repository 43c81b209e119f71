"""Training a model with cross-validation, and enrolling a speaker in one."""
