"""The two things that are compared, in words, and the runs that they came from."""

import re
from dataclasses import dataclass, replace

from loop.present.names import capitalized, variant_names
from loop.present.numbers import count
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.comparisons import Comparison, Variant
from site_builder.diffs.examples import ExampleChange, example_changes
from site_builder.pages.context import SiteContext
from site_builder.paths import page_path
from site_builder.privacy.words import PageWords

_FROM_A_RUN = re.compile(r"(.+):(\d+)", re.DOTALL)


@dataclass(frozen=True)
class VariantView:
    name: str
    """As it reads inside a sentence."""
    description: str
    prompt: str

    @property
    def title(self) -> str:
        return capitalized(self.name)


@dataclass(frozen=True)
class LinkedRun:
    file: str
    page: str | None
    """`None` where the site does not have it."""


def variants_of(metadata: Comparison, words: PageWords) -> tuple[VariantView, VariantView]:
    before, after = (
        VariantView(name, words.note(_description(variant)), words.prose(variant.prompt))
        for name, variant in zip(variant_names(metadata), (metadata.a, metadata.b), strict=True)
    )
    return before, after


def linked_runs(
    log: ComparisonLog | SettlementLog, site: SiteContext, words: PageWords
) -> list[LinkedRun]:
    sources = (_FROM_A_RUN.fullmatch(variant.source) for variant in log.metadata.variants.values())
    if isinstance(log, SettlementLog):
        followed = [log.metadata.settles]
    else:
        followed = [log.metadata.recheck.log] if log.metadata.recheck else []
    files = dict.fromkeys([*followed, *(source[1] for source in sources if source)])
    names = {file: site.name_of_file(file, near=log.path) for file in files}
    return [LinkedRun(words.note(file), name and page_path(name)) for file, name in names.items()]


def _description(variant: Variant) -> str:
    source = f"The text of {variant.source}"
    if from_a_run := _FROM_A_RUN.fullmatch(variant.source):
        file, iteration = from_a_run.groups()
        source = (
            f"The starting prompt of {file}" if iteration == "0" else f"Edit {iteration} of {file}"
        )
    if variant.examples:
        source += f", with {count(len(variant.examples), 'example')}"
    if variant.calibration:
        source += ", calibrated"
    return f"{source}, on {variant.model}"


def examples_of(metadata: Comparison, words: PageWords) -> list[ExampleChange]:
    changes = example_changes(metadata.a.examples, metadata.b.examples, metadata.primary_axis or "")
    if not words.privacy.hides_rows:
        return changes
    return [replace(x, id=f"#{at}", text="") for at, x in enumerate(changes, start=1)]


def rows_elsewhere(metadata: Comparison) -> list[str]:
    """The texts that the prompts were tuned on, or show as examples."""
    examples = [row.text for variant in metadata.variants.values() for row in variant.examples]
    return examples + [row.text for row in metadata.tuned_on.rows]
