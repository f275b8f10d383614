"""Private: providers, and the cache, budget and retries around them."""
