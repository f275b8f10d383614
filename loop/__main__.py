"""Runs the command line, for `python -m loop`."""

from loop.cli.main import main

main()
