"""Carries out an eval: the adapter's process, and the run's folder."""
