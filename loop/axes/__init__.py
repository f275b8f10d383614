"""The kinds of label that a task can have, and the parser that finds them in a reply."""
