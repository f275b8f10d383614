"""A verdict as text, Markdown, JSON and JUnit XML."""
