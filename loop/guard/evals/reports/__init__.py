"""A verdict as text, Markdown and JUnit XML, and what its page says."""
