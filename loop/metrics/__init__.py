"""This package holds the one implementation of every score, interval and statistical test."""
