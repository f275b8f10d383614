"""Answers the five hook events of Claude Code and Codex, as `python -m loop.agents.hooks`.

It runs around every tool call, so it loads the schemas only when a file has changed.
"""
