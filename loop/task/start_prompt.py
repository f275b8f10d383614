"""The prompt that a task starts from: the user's own, or one made of the label names."""

from collections.abc import Iterable
from pathlib import Path

from loop.axes.axis import Axis
from loop.errors import LoopError
from loop.rules.frozen import frozen_span
from loop.tables.text_files import read_prompt
from loop.task.request_file import read_request
from loop.task.spec import TaskSpec
from loop.words import words


def read_start_prompt(folder: Path, spec: TaskSpec, notices: list[str]) -> str:
    path = folder / spec.prompt_file
    is_request = spec.prompt_file == spec.request
    prompt = read_request(path).prompt if is_request else read_prompt(path, notices)
    for name, axis in spec.axes.items():
        if axis.frozen_block and not frozen_span(prompt, axis.frozen_block):
            raise LoopError(
                f"no line of {path} starts with {axis.frozen_block!r}, "
                f"which axes.{name}.frozen_block names"
            )
    return prompt


def prompt_of_labels(axes: Iterable[Axis]) -> str:
    choices, lines = [], []
    for axis in axes:
        choices.append(f"{axis.how_to_answer} for {axis.name}")
        lines += ["", f"Labels for {axis.name}:"]
        lines += [f"- {label}: {' '.join(words(label)) or label}" for label in axis.labels]
    return "\n".join([f"Classify the text. Choose {' and '.join(choices)}.", *lines]) + "\n"
