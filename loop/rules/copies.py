"""When a prompt copies a row, for the guard before scoring and for the audit after it."""

from collections.abc import Iterable

from loop.words import words

# This many words in a row, shared with a data row, count as a copy of it.
COPIED_RUN = 8
# A row shorter than that counts only when copied whole, and not at all below this many words.
SHORTEST_COPY = 5


class CopyFinder:
    """Finds the rows whose text a prompt copies. Text in the start prompt is no copy."""

    def __init__(self, texts: Iterable[str], start_prompt: str) -> None:
        # Hashes stand in for the runs, which would take many times the memory of the rows.
        self._rows_by_run: dict[int, int] = {}
        for index, text in enumerate(texts):
            row = words(text)
            if len(row) >= SHORTEST_COPY:
                for run in _runs(row, min(len(row), COPIED_RUN)):
                    self._rows_by_run.setdefault(hash(run), index)
        for run in _all_runs(start_prompt):
            self._rows_by_run.pop(hash(run), None)

    def find(self, prompt: str) -> dict[int, str]:
        """Row index -> the copied words. Words that several rows share name the first of them."""
        return {
            self._rows_by_run[hash(run)]: " ".join(run)
            for run in _all_runs(prompt)
            if hash(run) in self._rows_by_run
        }


def _runs(sequence: list[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(sequence[at : at + length]) for at in range(len(sequence) - length + 1)]


def _all_runs(prompt: str) -> list[tuple[str, ...]]:
    sequence = words(prompt)
    return [run for size in range(SHORTEST_COPY, COPIED_RUN + 1) for run in _runs(sequence, size)]
