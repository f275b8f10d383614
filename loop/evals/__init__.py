"""Only the builtin adapter's address, which stored baselines name. The code is in `guard`."""
