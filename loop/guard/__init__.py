"""Private: what keeps a prompt good after it ships: evals, pins, the audit and the logger."""
