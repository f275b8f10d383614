"""The one record of which rows a prompt has seen. None of them may judge it."""
