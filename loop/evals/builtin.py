"""`python -m loop.evals.builtin REQUEST FOLDER` runs the builtin adapter."""

from loop.guard.evals.builtin.main import main

if __name__ == "__main__":
    main()
