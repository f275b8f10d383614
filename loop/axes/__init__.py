"""Private: the kinds of label. Each owns its schema, its parsing, what is right, and its counts."""
