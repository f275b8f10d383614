"""For a front end, which must show no key in an error."""

from loop.redaction import redact

__all__ = ["redact"]
