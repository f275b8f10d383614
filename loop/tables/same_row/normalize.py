"""What a text says, without what a mail program or a help desk puts round it."""

import re
from typing import NamedTuple

import regex

from loop.tables.escapes import unescape_controls
from loop.tables.text_files import unix_lines
from loop.words import ASCII_WORD, WORD, text_key

Tokens = tuple[str, ...]

# Words, and the signs that can be a text's whole meaning: emoji, smileys, currencies, operators.
_SIGN = r"[$]|[:;]-?[()]|(?<=[a-z])[+#]+(?![a-z0-9])"
_TOKEN = regex.compile(rf"{WORD.pattern}|{_SIGN}|[\p{{So}}\p{{Sc}}--\ufffd]", regex.VERSION1)
_ASCII_TOKEN = re.compile(rf"{ASCII_WORD.pattern}|{_SIGN}")
_REPLY_WORDS = (
    "re|fwd?|aw|wg|rv|tr|sv|vs|vb|vl|res|enc|rif|antw|doorst|odp|pd|ynt|ilt|ответ|отв|пересл"
    "|απ|σχετ|πρθ|回复|回覆|答复|转发|轉寄|轉發|返信|転送|회신|답장|전달|رد|إعادة توجيه|תשובה|הועבר"
    "|उत्तर|अग्रेषित|ตอบกลับ|ส่งต่อ"
)
_OPENING = re.compile(
    rf"^(?:[ '>]|(?:{_REPLY_WORDS}) ?(?:\[\d+\])? ?:|subject:|\[(?:external|ext)\]"
    r"|-+ ?(?:forwarded|original) message ?-+|begin forwarded message:)+"
)
_GREETING = re.compile(r"^(?:hi|hello|hey|dear)(?: \w+){0,2}[,!] ")
_SIGN_OFF = r"(?:(?:best|kind|warm|many) )?(?:regards|thanks|thank you|cheers|sincerely|best)"
_SIGNATURE = re.compile(
    rf"\n(?:--|{_SIGN_OFF},?) *\n(?:[^\n]{{0,80}}\n){{0,5}}[^\n]{{0,80}}$", re.IGNORECASE
)
_INLINE_SIGNATURE = re.compile(
    rf"(?:sent from my \w+(?: \w+)?|get outlook for \w+|{_SIGN_OFF},(?: [\w.]+){{1,3}}"
    rf"|(?<=[.!?] )(?:{_SIGN_OFF}|(?:--?|—) ?\w+(?: \w+)?))\W*$"
)
_INLINE_SIGNATURE_CHARS = 60
_TICKET = r"\b(?:ticket|case|ref|reference|issue|request)(?: (?:no|number|id))?\W{0,3}[a-z]{0,5}-?"
_ANY_TICKET_NUMBER = re.compile(rf"{_TICKET}\d+\b")
_TICKET_NUMBER = re.compile(
    rf"(?:{_TICKET}|\b[a-z]{{1,5}}-)\d{{3,}}\b|#\d+\b"
    r"|\b\d{4}-\d\d-\d\d(?:[ t]\d\d:[\d:]+)?|\b\d\d?[./]\d\d?[./]\d{4}\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
# 4711, INC0012345 or a hash, but not a name with digits in it, such as ps5 or a320neo.
_ID = re.compile(r"\d{3,}(?:번|호)?|[a-z]{1,5}\d{4,}|(?=.*\d)[0-9a-f]{7,}")
_DIGIT = re.compile(r"\d")
# In a shorter text, a small number may be what it is about: "2 stars".
_LONG_TEXT_TOKENS = 8


class Normalized(NamedTuple):
    literal: Tokens
    """Without punctuation, letter case or "Re:"."""
    core: Tokens
    """Without a greeting, a signature, dates and ticket numbers too."""


def normalize(text: str) -> Normalized:
    text = unix_lines(unescape_controls(text)).strip()
    bare = _bare(text)
    literal = _tokens(bare)
    body = bare
    if "\n" in text and (signature := _SIGNATURE.search(text)):
        body = _bare(text[: signature.start()])
    if signature := _INLINE_SIGNATURE.search(body, max(1, len(body) - _INLINE_SIGNATURE_CHARS)):
        body = body[: signature.start()]
    body = _GREETING.sub("", body)
    if _DIGIT.search(body):
        return Normalized(literal, _without_numbers(body))
    return Normalized(literal, literal if body == bare else _tokens(body))


def _bare(text: str) -> str:
    return _OPENING.sub("", text_key(text).replace("’", "'"))


def _without_numbers(text: str) -> Tokens:
    text = _TICKET_NUMBER.sub("", text)
    wording = [t for t in _without_ids(_ANY_TICKET_NUMBER.sub("", text)) if not t.isdecimal()]
    return tuple(wording if len(wording) >= _LONG_TEXT_TOKENS else _without_ids(text))


def _without_ids(text: str) -> list[str]:
    tokens = _tokens(_OPENING.sub("", text.lstrip("[]():-# ")))
    return [token for token in tokens if token.isalpha() or not _ID.fullmatch(token)]


def _tokens(key: str) -> Tokens:
    return tuple((_ASCII_TOKEN if key.isascii() else _TOKEN).findall(key))
