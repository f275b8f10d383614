"""The search against GEPA and the plain loop, on the same rows, models and budgets."""
