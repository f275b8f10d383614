"""Holds one reader for each format. A reader yields the header and then the numbered rows."""
