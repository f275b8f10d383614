"""Prepares the page that replays one optimization run."""
