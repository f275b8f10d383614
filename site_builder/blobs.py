"""How a page holds its bulk: gzip in base64, which a browser can unpack by itself."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any


def compress(content: bytes) -> bytes:
    # Past a megabyte, the last few percent are not worth the time.
    return gzip.compress(content, compresslevel=6 if len(content) < 2**20 else 3, mtime=0)


def pack(content: bytes) -> str:
    return base64.b64encode(compress(content)).decode()


def pack_json(value: Any) -> str:
    return pack(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def pack_texts(texts: Mapping[str, str], **more: Any) -> str:
    """Prompts repeat each other at a distance that gzip cannot see, so lines are stored once."""
    lines: dict[str, int] = {}
    coded = {
        key: [lines.setdefault(line, len(lines)) for line in text.split("\n")]
        for key, text in texts.items()
    }
    return pack_json({"lines": list(lines), "texts": coded, **more})
