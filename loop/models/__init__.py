"""Models and their providers, with the reply cache, the budgets and the retries around them."""
