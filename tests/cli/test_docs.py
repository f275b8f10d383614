import re

import pytest

from tests.cli.reference import PAGE, render

PAGES = [PAGE.parent.parent / "README.md", *sorted(PAGE.parent.glob("*.md"))]


def test_the_command_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles}
            assert heading in anchors, f"{path}#{heading}"


def test_help_leads_with_the_commands_that_a_newcomer_needs(cli):
    printed = cli("--help").stdout
    opening = printed[: printed.index("Optimize:")]
    assert all(name in opening for name in ("loop init", "loop run", "loop-site build", "C (test)"))
