"""This package reads a log and says what it shows: the verdict, its evidence and its wording."""
