"""Private: a classifier that needs no key. It is an embedding model, not a language model."""
