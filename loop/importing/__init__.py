"""Private: another optimizer's run as a log of ours. It imports no optimizer, and no pickle."""
