"""Private: runs other programs so that none outlives the work that started it."""
