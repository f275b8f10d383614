"""The local models, by name."""

from collections.abc import Callable
from dataclasses import dataclass

from loop.models.local import embedders
from loop.models.local.embedders import MINILM, MINILM_REVISION, Embedder
from loop.models.model import Model
from loop.models.prices import FREE

_DESCRIPTION = (
    "The classifier is not a language model. It {compares} each label's cues: the parts between "
    "semicolons on the label's own line (`- label: cue; cue`) and on lines indented under it, "
    'examples written `"text" -> label`, and any other line that names that label alone. It '
    "cannot follow instructions, negation or conditions, so naming what a label is not pulls such "
    "texts toward it. Short, concrete descriptions of what a label's texts say work best."
)


@dataclass(frozen=True, kw_only=True)
class LocalModel(Model):
    embedder: Callable[[], Embedder]
    is_pinned: bool = True


LOCAL_MODELS: dict[str, LocalModel] = {
    "local": LocalModel(
        "local",
        FREE,
        f"{MINILM}@{MINILM_REVISION}",
        note=f"The classifier is an embedding model ({MINILM}), not a language model.",
        description=_DESCRIPTION.format(compares="compares a text's embedding with those of"),
        embedder=embedders.minilm,
    ),
    "local:words": LocalModel(
        "local:words",
        FREE,
        "word stems",
        note="The classifier is a word-feature embedding model, not a language model.",
        description=_DESCRIPTION.format(compares="counts the word stems that a text shares with"),
        embedder=embedders.word_stems,
    ),
}
