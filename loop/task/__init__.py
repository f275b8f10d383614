"""Makes, reads and splits a task: a folder with a task.toml, a start prompt and labelled rows."""
