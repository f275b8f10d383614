"""Source that `export --format python` copies into the module that it writes.

A provider with a file here needs only its own SDK there. Each file is named for its provider.
"""
