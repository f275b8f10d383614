"""One program for the five hook events of Claude Code and Codex.

It runs around every tool call, so it loads the schemas only when a file has changed.
"""
