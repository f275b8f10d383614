"""Logs and eval runs in, a site out. One bad source costs only its own page."""

from dataclasses import dataclass, field
from pathlib import Path

from loop.errors import LoopError
from loop.evals.reports.page import is_run_folder, load_run
from loop.runlog.reader import read_log
from site_builder.options import Options
from site_builder.pages.eval import EvalEntry, case_count, eval_entry, render_eval
from site_builder.pages.index import RunEntry, entry_of, shared_splits
from site_builder.pages.rendering import plotly_bundle, render_page
from site_builder.pages.run.page import RunPage, run_page
from site_builder.publishing import Publication
from site_builder.sources import find_sources

INDEX, FEATURED = "index.html", "projects/loop-replay.html"


@dataclass
class Outcome:
    pages: list[Path] = field(default_factory=list)
    """The featured page first."""
    published_rows: int = 0
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def build_site(options: Options) -> Outcome:
    """Raises `LoopError`, and changes nothing, when there is no site to build."""
    sources = find_sources([*options.sources, *filter(None, [options.featured])])
    if not sources:
        places = ", ".join(map(str, options.sources))
        raise LoopError(f"no run log in {places}; `loop run` writes one")
    if options.featured and options.featured.is_dir():
        raise LoopError(f"--featured takes a run log, and {options.featured} is a folder")
    with Publication(options.out) as publication:
        site = _Site(options, publication)
        for name, path in sources.items():
            site.add(name, path)
        return site.finish()


class _Site:
    def __init__(self, options: Options, publication: Publication) -> None:
        self._options, self._publication = options, publication
        self._plotly = plotly_bundle(options.plotly_js)
        self._outcome = Outcome()
        self._runs: list[RunEntry] = []
        self._evals: list[EvalEntry] = []
        self._featured: RunPage | None = None
        self._pages: list[str] = []
        self._failed: list[str] = []

    def add(self, name: str, path: Path) -> None:
        try:
            if is_run_folder(path):
                self._add_eval(name, path)
            else:
                self._add_run(name, path)
        except LoopError as error:
            self._outcome.errors.append(str(error))
            self._failed += [f"projects/runs/{name}{end}" for end in (".html", ".jsonl.gz")]

    def finish(self) -> Outcome:
        options, outcome, featured = self._options, self._outcome, self._featured
        if not self._pages or (options.featured and not featured):
            raise LoopError("\n".join([*outcome.errors, f"{options.out} is left as it was"]))
        runs = sorted(self._runs, key=lambda entry: entry.recency, reverse=True)
        index = render_page(
            "index.html",
            root="",
            options=options,
            runs=runs,
            evals=self._evals,
            featured=next((run for run in runs if featured and run.name == featured.name), None),
            shared=shared_splits(runs),
        )
        self._publication.add(INDEX, index)
        if featured:
            self._publication.add(FEATURED, featured.render("../", self._plotly))
        # A log that went bad keeps its last good page, unless that page may show private rows.
        blocked = self._publication.commit(keep=() if options.no_rows else self._failed)
        for name in blocked:
            # An index of the user's own is to be expected, in a folder that holds their site.
            (outcome.warnings if name == INDEX else outcome.errors).append(
                f"{options.out / name} is not as loop-site made it, so it is left alone; "
                "delete it to have it built"
            )
        names = [*([FEATURED] if featured else []), INDEX, *self._pages]
        outcome.pages = [options.out / name for name in names if name not in blocked]
        return outcome

    def _add_page(self, name: str, content: bytes) -> None:
        self._pages.append(f"projects/runs/{name}.html")
        self._publication.add(self._pages[-1], content)

    def _add_eval(self, name: str, path: Path) -> None:
        run = load_run(path)
        self._add_page(name, render_eval(name, run, self._options))
        self._evals.append(eval_entry(name, run))
        self._outcome.published_rows += 0 if self._options.no_rows else case_count(run)

    def _add_run(self, name: str, path: Path) -> None:
        page = run_page(name, read_log(path), self._options)
        self._add_page(name, page.render("../../", self._plotly))
        if page.payloads.log_file:
            self._publication.add(f"projects/runs/{name}.jsonl.gz", page.payloads.log_file)
        self._runs.append(entry := entry_of(page))
        self._outcome.published_rows += page.published_rows
        if mismatch := page.verification.mismatch:
            self._outcome.warnings.append(f"{path} fails `loop verify` at {mismatch}")
        if page.log.torn_line:
            self._outcome.warnings.append(f"{path}, line {page.log.torn_line}: torn, and left out")
        if chosen := self._options.featured:
            is_featured = chosen.resolve() == path.resolve()
        else:
            is_featured = entry is max(self._runs, key=lambda run: run.claim_to_feature)
        if is_featured:
            self._featured = page
