"""Private: a function for each command. Import them from `loop`."""
