"""Lays out a page's charts and its picture of all rows, as numbers that templates draw."""
