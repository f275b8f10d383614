"""Each format's reader, and which of them a file needs."""
