"""Whether a log's rows may be published without being asked for."""

import hashlib
import json
from collections.abc import Sequence

from loop.runlog.comparisons import Comparison
from loop.runlog.records import Row, RunMetadata

# Logs before this format cannot say that they are public.
_FIRST_FORMAT_THAT_SAYS = 3
# For each task that comes with the program: the digest of all its texts, and of those of C. They
# hold under any seed, and for no table with a row of the user's own.
_BUNDLED_TEXTS = {
    # defense-news
    "5d010813ef3820eb177ad1896284ecb0eca5cfad46c5e75b076628f142c2c1aa",
    "a4ed7717b019ee4525126100d5de0e81805582f20191fd509928ef964c6eadc3",
    # defense-news-public
    "e7f01e66479136369f3ec878650ef3a2559d7955e0f0d600baae36a388bbdf73",
    "903413c022ec78634dc961a0cab64ce4bc127ee9ac1fc08f72f46865e03fe435",
    # banking77
    "3c47aea433c023838a1ced0642347c30fa7b75ec2c5151abf24cbad40456f5fe",
    "a0c8e3a0ea3ad8dca38d6c23368b8ad76cf99baa7d5d5b0c9a64176c9ccde72e",
}


def is_public(metadata: RunMetadata | Comparison, rows: Sequence[Row]) -> bool:
    if metadata.public or metadata.format_version >= _FIRST_FORMAT_THAT_SAYS:
        return metadata.public
    if any(row.fields or row.notes or row.group for row in rows):
        return False
    texts = json.dumps(sorted({row.text for row in rows}))
    return hashlib.sha256(texts.encode()).hexdigest() in _BUNDLED_TEXTS
