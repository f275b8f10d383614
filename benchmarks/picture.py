"""Takes docs/replay.png: the committed run's page, down to the start of its first edit."""

import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import site_builder
from benchmarks.report import DEFAULT_RUN
from benchmarks.site import SCREEN, launch

PICTURE = Path(__file__).parent.parent / "docs" / "replay.png"
_OF_FIRST_EDIT = 330


def main() -> None:
    with tempfile.TemporaryDirectory() as out, sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport=SCREEN)
        page.goto(site_builder.build(DEFAULT_RUN, out=out).pages[0].as_uri())
        body, card = (page.locator(part).bounding_box() for part in ("body", "#iteration-1"))
        assert body and card
        height = card["y"] + _OF_FIRST_EDIT
        page.screenshot(path=PICTURE, full_page=True, clip={**body, "height": height})


if __name__ == "__main__":
    main()
