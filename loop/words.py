"""How texts are compared: by their words, whatever the letter case, spacing or Unicode form."""

import re
import unicodedata

# Scripts written without spaces give a word per character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+(?:['’][^\W_{_UNSPACED}]+)?")


def text_key(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(text: str) -> list[str]:
    return WORD.findall(text_key(text))
