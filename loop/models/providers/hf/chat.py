"""A conversation as the model's tokens, the same from one day to the next."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from loop.errors import LoopError

# Some templates write today's date into the system text. This takes the place of their clock.
_FIXED_DAY = date(2026, 1, 1)
_FIXED_CLOCK = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f".replace('%{x}', '{_FIXED_DAY.strftime('%' + x)}')" for x in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}"
)

Message = dict[str, str]


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = _FIXED_CLOCK + tokenizer.get_chat_template()
        self._probe: str = self._applied([{"role": "user", "content": "?"}], tokenize=False)

    def tokens(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the reply begins. A special token that a row spells out stays text."""
        try:
            return list(self._applied(messages, sanitize_control_tokens=True, return_dict=False))
        except TemplateError as error:
            if messages[0]["role"] != "system":
                raise LoopError(f"the model's chat template refuses the request: {error}") from None
        # Some templates have no system role.
        system, first, *rest = messages
        joined = f"{system['content']}\n\n{first['content']}"
        return self.tokens([first | {"content": joined}, *rest])

    def continuations(self, replies: Sequence[str]) -> tuple[int, list[list[int]]]:
        """Each reply's tokens, after taking back so many of the conversation's last ones.

        A tokenizer may join the end of the conversation with the start of a reply.
        """
        before = self._encoded(self._probe)
        whole = [self._encoded(self._probe + reply) for reply in replies]
        kept = shared_length([before, *whole])
        return len(before) - kept, [tokens[kept:] for tokens in whole]

    def _applied(self, messages: Sequence[Message], **options: bool) -> Any:
        return self._tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            add_generation_prompt=True,
            enable_thinking=False,
            **options,
        )

    def _encoded(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """Of the start that all of them have."""
    differing = (at for at, own in enumerate(zip(*sequences, strict=False)) if len(set(own)) > 1)
    return next(differing, min(map(len, sequences)))
