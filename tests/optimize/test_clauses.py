"""A prompt without any of its parts is well formed, and keeps all that has to stay."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop.optimize.clauses import Outline
from loop.placeholders import placeholders
from loop.runlog.prompts import keeps_block
from loop.runlog.records import Row
from loop.runlog.setup import AxisSettings, ClassifierSetup

LABELS = ["billing", "login", "shipping"]


def outline(prompt, labels=LABELS, examples=(), unmeasured=(), **axis):
    axes = {"topic": AxisSettings(role="primary", labels=labels, **axis)}
    return Outline(ClassifierSetup(axes=axes), prompt, examples, unmeasured)


def free(prompt, **options):
    return [prompt[x.start : x.end] for x in outline(prompt, **options).parts if not x.fixed]


def without(prompt, marker="X", **options):
    """Cuts each part that may go and has the marker in it."""
    read = outline(prompt, **options)
    parts = enumerate(read.parts)
    cut = {at for at, x in parts if not x.fixed and marker in prompt[x.start : x.end]}
    return read.without(cut)[0]


@pytest.mark.parametrize(
    ("prompt", "left"),
    [
        ("Sort it. Xa is one. Be fair.\n", "Sort it. Be fair.\n"),
        ("Be fair; Xa; be kind; Xb.", "Be fair; be kind."),
        ("One.\n\nXa.\nTwo.", "One.\n\nTwo."),
        ("One.\nXa.\n\nTwo.\r\n", "One.\n\nTwo.\r\n"),
        ("One.\r\nXa.\r\nTwo.\r\n", "One.\r\nTwo.\r\n"),
        (
            "# Task\nSort it.\n\n## Tips\n- Xa\n- Xb\n\n## More\nBe fair.",
            "# Task\nSort it.\n\n## More\nBe fair.",
        ),
        ("Sort it.\n\nTips\n----\nXa.\n", "Sort it.\n"),
        ("Sort it.\n\n**Tips**\nXa.\n", "Sort it.\n"),
        ("Sort it. Mind these:\n\n- Xa\n\n- Xb\n\nBe fair.", "Sort it.\n\nBe fair."),
        ("Sort it.\n\n---\n\nXa.\n\n---\n\nBe fair.\n", "Sort it.\n\n---\n\nBe fair.\n"),
        ("Sort it.\n\n---\n\nXa.\n", "Sort it.\n"),
        ("Rules:\n1. Xa\n2. Be fair\n3. Xb\n4. Be kind", "Rules:\n1. Be fair\n2. Be kind"),
        ("1. Xa\n2. Be fair\n3. Rule 2 wins", "2. Be fair\n3. Rule 2 wins"),
        ("- Be fair\n- Mind tone\n  - Xa\n  - Xb", "- Be fair"),
        ("- billing: Xa; Xb\n  also: Xc; fee\n- login: Xd\n", "- billing\n  also: fee\n- login\n"),
        ("- **billing**: Xa.\n- login:\n  - Xb\n", "- **billing**\n- login\n"),
        ("### billing\nXa.\n\n### login\nKeys.", "### billing\n\n### login\nKeys."),
        ("Go.\n<tips>\n<tip>Xa.</tip>\n<tip>Xb. Xc.</tip>\n</tips>\n", "Go.\n"),
        ("<tips>\n  Xa.\n  Be fair.\n</tips>", "<tips>\n  Be fair.\n</tips>"),
        (
            "Go.\n<examples>\n<example>\nXa. Hi.\nlogin\n</example>\n</examples>\n- login",
            "Go.\n- login",
        ),
        (
            "- login\n\nInput: Xa. Help.\nOutput: login\n\nInput: b\nOutput: login",
            "- login\n\nInput: b\nOutput: login",
        ),
        ("Go.\n\nSee this:\n```\nXa. One.\n\n# two\n```\n", "Go.\n"),
        ("Go.\n\n| cue | note |\n|---|---|\n| Xa | b |\n", "Go.\n"),
        ("Go. Note: Xa.", "Go."),
        ("Go.\nNote: Xa; Xb.", "Go."),
        ("请分类。X注意语气；保持公正。\n\n提示：\n- X甲\n- X乙\n", "请分类。保持公正。\n"),
        (
            "Xa. Sort it.\n\nTicket:\n---\n{{text}}\n---\n",
            "Sort it.\n\nTicket:\n---\n{{text}}\n---\n",
        ),
        ("Xa.\n<ticket>\n{{text}}\n</ticket>\nXb.", "<ticket>\n{{text}}\n</ticket>"),
    ],
)
def test_a_cut_leaves_nothing_orphaned(prompt, left):
    assert without(prompt) == left


@pytest.mark.parametrize(
    "kept",
    [
        "Reply with the label only.",
        "Answer in JSON.",
        "Do not explain your choice.",
        "Output exactly one word.",
        "Put the answer in <answer> tags.",
        "Choose billing, login or shipping.",
        "Labels: billing; login; shipping",
        'Use this shape:\n{\n  "topic": "..."\n}',
        'Reply like this:\n```json\n{"topic": "..."}\n```',
        "## Output\nThe name of a queue.",
        "Format: name, then reason.",
        "<output_format>\nThe name of a queue.\n</output_format>",
        "只输出标签。",
        "Responde solo con la etiqueta.",
        'The ticket: """{{text}}"""',
        '"""\n{{text}}\n"""',
        "Ticket: {{text}}\nAnswer:",
        "| label | meaning |\n|---|---|\n| billing | fees |",
        "Frozen:\nXa. Xb.\n- Xc",
    ],
)
def test_what_has_to_stay_is_in_no_part_that_may_go(kept):
    prompt = f"Be fair.\n\n{kept}\n\nBe kind.\n"
    assert without(prompt, "", frozen_block="Frozen:") == f"{kept}\n"


def test_a_part_never_ends_inside_a_quotation_an_abbreviation_or_a_wrapped_line():
    parts = [
        'Mind words, e.g. "late; lost. Gone" (U.S. only; not here).',
        "A long sentence may be wrapped by an editor, so that it runs on\ninto the next line.",
        "It costs 3.5 dollars.",
    ]
    assert free(" ".join(parts)) == parts


def test_a_rule_or_a_definition_is_no_format_whatever_its_words():
    rules = ["broken JSON exports", "If it is late, answer with shipping.", "Answer carefully."]
    assert free(f"- billing: {rules[0]}\n- shipping\n\n{rules[1]} {rules[2]}") == rules


def test_one_example_stays_if_only_the_examples_show_the_reply():
    shown = [f'"{cue}" -> {{"topic": "login"}}' for cue in ("key", "lock")]
    assert free("- login\n\n" + "\n".join(shown)) == shown[1:]
    assert free('- login\nSay {"topic": "..."}.\n\n' + "\n".join(shown)) == shown


def test_the_words_of_a_reply_pattern_and_the_numbers_of_a_scale_stay():
    assert free("Think. Close on Queue: and a name.", reply_pattern=r"Queue: (\w+)") == ["Think."]
    assert free("Rate it.\n1. awful\n2. fine", labels=["1", "2"]) == ["Rate it."]


def test_every_label_is_still_named():
    prompt = "Fees are billing. Late is shipping. Refunds are billing.\nUse login for:\n- keys"
    assert free(prompt) == ["Refunds are billing."]


def test_nothing_goes_that_is_about_a_label_that_b_lacks():
    rows = [Row(id=name, text="hi", labels={"topic": name}) for name in LABELS[:2]]
    read = outline("- billing: fees\n- login: keys", examples=rows, unmeasured={"login"})
    assert read.without({at for at, x in enumerate(read.parts) if not x.fixed}) == (
        "- billing\n- login: keys",
        ["login"],
    )


PIECES = [
    *("\n", "\n", "\n\n", "\r\n", " ", "  ", "- ", "1. ", "2. ", "# ", "## ", "---", "```", "; "),
    *("<a>", "</a>", "{", "}", '"', "|", ":", ". ", "。", " -> ", "Input: ", "Output: ", "**"),
    *("billing", "login: ", "Be fair.", "word", "Frozen:", "{{text}}", "注意", "Tips:", "\t"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), st.randoms())
def test_any_text_keeps_its_parts_its_labels_its_placeholders_and_its_frozen_block(prompt, random):
    read = outline(prompt, frozen_block="Frozen:")
    assert read.without(())[0] == prompt
    cut = {at for at, part in enumerate(read.parts) if not part.fixed and random.random() < 0.6}
    left, _ = read.without(cut)
    assert keeps_block(prompt, left, "Frozen:") and placeholders(left) == placeholders(prompt)
    assert not re.search(r"\bbilling\b", prompt) or "billing" in left
    texts = [prompt[x.start : x.end] for at, x in enumerate(read.parts) if at not in cut]
    assert all(re.sub(r"^\s*\d+", "", text) in left for text in texts)
    ends = [edge for part in read.parts for edge in (part.start, part.end)]
    assert ends == sorted(ends)
