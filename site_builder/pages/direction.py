"""Gives users' text its own direction. templates/scripts/dom.js has the same rule."""

import regex
from markupsafe import Markup, escape

_RIGHT_TO_LEFT = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_LETTER = regex.compile(_RIGHT_TO_LEFT)
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
_PHRASE = regex.compile(rf"{_RIGHT_TO_LEFT}(?:[\p{{M}}\p{{Cf}} _-]*{_RIGHT_TO_LEFT})*\p{{M}}*")


def direction(text: str) -> str:
    """A browser goes by the first letter, which in an Arabic row may be a Latin name's."""
    if text.isascii():
        return "auto"
    return "rtl" if len(_LETTER.findall(text)) > len(_LEFT_TO_RIGHT.findall(text)) else "auto"


def isolated(sentence: str) -> Markup:
    """One of our sentences, in which a label written from right to left cannot move the rest."""
    return Markup(_PHRASE.sub(r"<bdi>\g<0></bdi>", str(escape(sentence))))
