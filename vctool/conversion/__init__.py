"""A trained model, and the pipeline that converts recordings with it."""
