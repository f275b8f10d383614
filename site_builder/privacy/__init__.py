"""Decides how much a page may show. Whatever this package does not allow is left out."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from loop.errors import LoopError


class Privacy(IntEnum):
    """Each level leaves out all that the one before it does."""

    PUBLIC = 0
    NO_ROWS = 1
    NO_PROMPTS = 2

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def hides_rows(self) -> bool:
        return self >= Privacy.NO_ROWS

    @property
    def hides_prompts(self) -> bool:
        return self >= Privacy.NO_PROMPTS


@dataclass(frozen=True)
class PrivacyPolicy:
    """The level of each page in one build."""

    public_tasks: Privacy = Privacy.PUBLIC
    """Later builds remember this level. They never remember a choice that shows more."""
    private_tasks: Privacy = Privacy.NO_PROMPTS

    @classmethod
    def chosen(cls, remembered: Privacy, *, no_rows: bool | None, no_prompts: bool | None) -> Self:
        """Combine the options with the remembered level. An option that is `None` was not given."""
        if no_rows is False and no_prompts:
            raise LoopError("--no-prompts cannot go with --rows, as the log holds the prompts")
        if no_rows is False:
            return cls(Privacy.PUBLIC, Privacy.PUBLIC)
        if no_prompts or (no_prompts is None and remembered.hides_prompts):
            return cls(Privacy.NO_PROMPTS, Privacy.NO_PROMPTS)
        public_tasks = Privacy.NO_ROWS if no_rows or remembered.hides_rows else Privacy.PUBLIC
        wants_prompts = no_rows or no_prompts is False
        return cls(public_tasks, Privacy.NO_ROWS if wants_prompts else Privacy.NO_PROMPTS)

    def level(self, is_public: bool) -> Privacy:
        return self.public_tasks if is_public else self.private_tasks
