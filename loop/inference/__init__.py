"""This package is the only way to make a classifier, and to call one."""
