"""The local model that can read some texts, for a user who names none."""

from collections.abc import Iterable

import regex

_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_MOST_CHARS = 200
# Names of products and people are in Latin letters in any language.
_LEAST_OTHER_LETTERS = 1 / 3
_LEAST_OTHER_TEXTS = 1 / 3

OTHER_SCRIPT = (
    "the rows are not in the Latin script, which is all that the embedding model `local` can read"
)


def default_model(texts: Iterable[str]) -> str:
    """`local` knows English words. `local:words` counts the words of any script."""
    are_other = [_is_in_other_script(text[:_MOST_CHARS]) for text in texts]
    return "local:words" if sum(are_other) > _LEAST_OTHER_TEXTS * len(are_other) else "local"


def _is_in_other_script(text: str) -> bool:
    if text.isascii():
        return False
    letters = len(_LETTER.findall(text))
    return letters - len(_LATIN.findall(text)) > _LEAST_OTHER_LETTERS * letters
