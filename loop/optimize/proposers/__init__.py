"""A proposer turns the feedback on A into a revised prompt."""
