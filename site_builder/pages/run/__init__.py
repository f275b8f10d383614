"""The replay of one optimization run."""
