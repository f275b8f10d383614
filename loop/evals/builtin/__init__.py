"""Holds the builtin adapter, which stored baselines name as `python -m loop.evals.builtin`."""
