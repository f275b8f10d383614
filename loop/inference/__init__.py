"""Private: the only way to call a classifier. A `Session` gets a `Predictor`'s predictions."""
