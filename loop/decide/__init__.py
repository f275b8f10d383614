"""Private: what follows a run. Comparing, settling, labelling, asking again, and going on."""
