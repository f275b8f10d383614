"""`python -m loop.evals.builtin REQUEST FOLDER` runs the builtin adapter."""
