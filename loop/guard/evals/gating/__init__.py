"""Baselines, and a run held against another."""
