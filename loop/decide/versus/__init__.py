"""Compares two variants, each a prompt on a model, on the same labelled rows."""
