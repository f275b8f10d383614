"""Runs `loop-site` as `python -m site_builder`."""

from site_builder.cli import main

main()
