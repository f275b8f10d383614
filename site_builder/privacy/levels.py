"""How much a site leaves out."""

from enum import IntEnum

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

    def amended(self, *, no_rows: bool | None, no_prompts: bool | None) -> "Privacy":
        """This level, changed only where the user says so."""
        if no_rows is False and no_prompts:
            raise LoopError("--no-prompts cannot go with --rows, as the log holds the prompts")
        if no_rows is False:
            return Privacy.PUBLIC
        if no_prompts or (no_prompts is None and self.hides_prompts):
            return Privacy.NO_PROMPTS
        return Privacy.NO_ROWS if no_rows or self.hides_rows else Privacy.PUBLIC
