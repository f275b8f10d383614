"""Finds the prompts in a code base that nothing versions or tests."""
