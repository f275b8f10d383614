"""How texts are compared: by their words, whatever the letter case, spacing or Unicode form."""

import re
import unicodedata

import regex

# Scripts written without spaces give a word for each character. In Thai, Lao, Burmese, Khmer and
# kana that is only a sound, of which a real word has several.
_SOUNDS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
_UNSPACED = f"{_SOUNDS}\u3400-\u9fff"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
# Vowel signs and accents belong to their letter, and Persian has joiners inside a word.
_STEM = rf"{_LETTER}+(?:(?:\p{{M}}+|[\u200c\u200d]+(?={_LETTER})){_LETTER}*)*"
WORD = regex.compile(rf"{_STEM}(?:['’]{_STEM})?|[{_UNSPACED}]\p{{M}}*", regex.VERSION1)
# The same for a key that is all ASCII, and several times as fast.
ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)?")
_SOUND = regex.compile(f"[{_SOUNDS}]")
_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
_SOUNDS_PER_WORD = 3


def text_key(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(text: str) -> list[str]:
    key = text_key(text)
    return (ASCII_WORD if key.isascii() else WORD).findall(key)


def is_unspaced(word: str) -> bool:
    return bool(_UNSPACED_CHARACTER.match(word))


def pieces_per_word(pieces: list[str]) -> int:
    """How many of these results of `words` make one word, as a reader counts words."""
    sounds = sum(not piece.isascii() and bool(_SOUND.match(piece)) for piece in pieces)
    return _SOUNDS_PER_WORD if sounds > len(pieces) / 2 else 1
