"""Private: numbers, captions and tables in words, once, for the terminal, Markdown and the page."""
