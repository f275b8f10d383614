"""The words of an eval run that a page may show."""

from collections.abc import Iterator
from typing import Any

from loop.guard.evals.reports.page import EvalRun, as_text
from site_builder.privacy.levels import Privacy
from site_builder.privacy.scrubber import Scrubber


class EvalWords:
    """An eval page gets every text that may hold case data from one of these methods."""

    def __init__(self, run: EvalRun, privacy: Privacy, prompt: str) -> None:
        self._privacy = privacy
        ids = dict.fromkeys(case.case_id for case in run.cases)
        self._places = {case_id: f"case {place}" for place, case_id in enumerate(ids, start=1)}
        self.scrubber = Scrubber(_texts(run) if privacy.hides_rows else (), ids, (), prompt)

    def case_id(self, case_id: str) -> str:
        return self._places[case_id] if self._privacy.hides_rows else case_id

    def case_data(self, values: dict[str, Any]) -> dict[str, str]:
        """Inputs, expected outputs and outputs."""
        return {} if self._privacy.hides_rows else {k: as_text(v) for k, v in values.items()}

    def prompt(self, text: str) -> str | None:
        if self._privacy.hides_prompts:
            return None
        return self.scrubber.prose(text) if self._privacy.hides_rows else text

    def name(self, text: str) -> str:
        """Of a suite, a baseline or an adapter."""
        return self.scrubber.note(text) if self._privacy.hides_rows else text


def _texts(run: EvalRun) -> Iterator[str]:
    """An expected or given output of one word is a label, which the prompt has to name."""
    for case in run.cases:
        yield from _strings(case.inputs)
        outputs = [*_strings(case.expected), *(trial.output for trial in case.trials)]
        yield from (text for text in outputs if " " in text.strip() or "@" in text)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    else:
        yield as_text(value)
