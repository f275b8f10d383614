"""When a prompt copies a row, for the guard before scoring and for the audit after it."""

from collections.abc import Iterable

from loop.words import pieces_per_word, words

# This many words in a row, shared with a data row, count as a copy of it.
COPIED_RUN = 8
# A row shorter than that counts only when copied whole, and not at all below this many words.
SHORTEST_COPY = 5


class CopyFinder:
    """Finds the rows whose text a prompt copies. Text in the start prompt is no copy."""

    def __init__(self, texts: Iterable[str], start_prompt: str) -> None:
        # Hashes stand in for the runs, which would take many times the memory of the rows.
        self._rows_by_run: dict[int, int] = {}
        self._lengths: set[int] = set()
        for index, text in enumerate(texts):
            row = words(text)
            scale = 1 if text.isascii() else pieces_per_word(row)
            if len(row) >= SHORTEST_COPY * scale:
                length = min(len(row), COPIED_RUN * scale)
                self._lengths.add(length)
                for run in _runs(row, length):
                    self._rows_by_run.setdefault(hash(run), index)
        for run in self._all_runs(start_prompt):
            self._rows_by_run.pop(hash(run), None)

    def find(self, prompt: str) -> dict[int, str]:
        """Row index -> the copied words. Words that several rows share name the first of them."""
        return {
            self._rows_by_run[hash(run)]: " ".join(run)
            for run in self._all_runs(prompt)
            if hash(run) in self._rows_by_run
        }

    def _all_runs(self, prompt: str) -> list[tuple[str, ...]]:
        sequence = words(prompt)
        return [run for length in sorted(self._lengths) for run in _runs(sequence, length)]


def _runs(sequence: list[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(sequence[at : at + length]) for at in range(len(sequence) - length + 1)]
