"""Users' files, as text with Unix line ends."""

from pathlib import Path

from loop.errors import LoopError
from loop.task.limits import MAX_FILE_BYTES, MAX_PROMPT_CHARS


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for a file")
        return path.read_bytes()
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    from bs4 import UnicodeDammit

    raw = read_bytes(path)
    try:
        text = (
            raw.decode(encoding)
            if encoding
            else UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        )
    except (LookupError, UnicodeError) as error:
        raise LoopError(f"cannot read {path} as {encoding}: {error}") from None
    if "\0" in text:
        raise LoopError(f"{path} is not text, or is UTF-16 with no BOM; for that, set `encoding`")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_prompt(path: Path) -> str:
    prompt = read_text(path)
    if not prompt.strip():
        raise LoopError(f"the prompt in {path} is empty")
    if len(prompt) > MAX_PROMPT_CHARS:
        raise LoopError(f"{path} is over the limit of {MAX_PROMPT_CHARS:,} characters for a prompt")
    return prompt
