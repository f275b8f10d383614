"""Ways to damage an input: its bytes, one value of its JSON, or one part of its archive."""

import io
import json
import re
import zipfile
from contextlib import suppress
from random import Random
from typing import Any

_MOST_BYTES = 1_000_000
_TOKENS = [
    *(bytes([character]) for character in b"\"'`\\,;:|\t\n\r []{}<>&*!#=-.0\x00\x81\xff"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\xbd", b"\\ud83d", b"_xD83D_", "😀İß\u2028".encode()),
    *(b"null", b"NaN", b"1e999", b"-1", b"9" * 5000, b"true", b"2026-13-45", b'""', b"```"),
    *(
        b"&a ",
        b"*a",
        b"<<: ",
        b"!!binary ",
        b"---\n",
        b"{{",
        b"}}",
        b"->",
        b"</think>",
        b"@",
        b"//",
    ),
]
_VALUES: list[Any] = [
    *(None, True, 0, -1, 1, 2, 0.5, 2**70, 1e308, float("nan")),
    *("", " ", "\ud83d", "\0", "../x", "x" * 10_000, "A"),
    *([], [None], [[]], ["x"], {}, {"": None}, [{}]),
]


def mutate(content: bytes, others: list[bytes], random: Random) -> bytes:
    if content.startswith(b"PK") and random.random() < 0.9:
        return _mutate_part(content, random)
    for _ in range(random.choice((1, 1, 1, 2, 3, 6))):
        changed = _mutate_json(content, random) if random.random() < 0.5 else None
        content = changed or _mutate_bytes(content, random.choice(others), random)
    return content[:_MOST_BYTES]


def _mutate_bytes(content: bytes, other: bytes, random: Random) -> bytes:
    start = random.randint(0, len(content))
    end = start + random.choice((0, 1, 1, 2, 8, 64))
    if random.random() < 0.4 and (word := re.compile(rb'[\w.]+|"[^"\n]*"').search(content, start)):
        start, end = word.span()
    elsewhere = random.randint(0, len(other))
    token = random.choice(_TOKENS)
    replacement = random.choice(
        (
            b"",
            token,
            token,
            token * random.choice((2, 30, 3000)),
            random.randbytes(1),
            json.dumps(random.choice(_VALUES)).encode(),
            content[start:end][:1000] * random.choice((2, 1000)),
            other[elsewhere : elsewhere + random.choice((4, 30, 300))],
        )
    )
    rest = b"" if random.random() < 0.03 else content[end:]
    return (content[:start] + replacement + rest)[:_MOST_BYTES]


def _mutate_json(content: bytes, random: Random) -> bytes | None:
    """Keeps the syntax valid, so that the damage gets past the decoder."""
    for pieces in ([content], content.split(b"\n")):
        at = random.randrange(len(pieces))
        with suppress(ValueError, RecursionError):
            pieces[at] = json.dumps(_mutate_value(json.loads(pieces[at]), random)).encode()
            return b"\n".join(pieces)
    return None


def _mutate_value(value: Any, random: Random) -> Any:
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return random.choice(_VALUES)
    places: list[Any] = list(value) if isinstance(value, dict) else list(range(len(value)))
    place, chance = random.choice(places), random.random()
    if chance < 0.15:
        del value[place]
    elif chance < 0.25:
        value[place] = value[random.choice(places)]
    else:
        value[place] = _mutate_value(value[place], random)
    return value


def _mutate_part(content: bytes, random: Random) -> bytes:
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as given, zipfile.ZipFile(changed, "w") as archive:
        parts = {name: given.read(name) for name in given.namelist()}
        name = random.choice([*parts, *(name for name in parts if "sheet" in name)])
        parts[name] = mutate(parts[name], [parts[name]], random)
        for name, part in parts.items():
            archive.writestr(name, part)
    return changed.getvalue()
