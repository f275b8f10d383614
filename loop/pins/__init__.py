"""Finds the version of a prompt that an application asked for, and packages prompts."""
