"""The builtin adapter: `python -m loop.evals.builtin REQUEST FOLDER`."""
