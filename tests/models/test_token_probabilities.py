"""A probability is right or absent, however the server cuts the reply into tokens."""

import json
import math
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loop.inference.template import RequestTemplate
from loop.models.providers.openai_compatible import parse_response
from loop.models.replies import reply_of
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup

LABELS = ["card_lost", "card_late", "cash", "login"]


def listed(text, chance):
    """Writes a token as OpenAI does: its text is lossy, and only its bytes are exact."""
    raw = text if isinstance(text, bytes) else text.encode()
    return {"token": raw.decode(errors="replace"), "bytes": [*raw], "logprob": math.log(chance)}


def token(text, chance=1.0, *others):
    return listed(text, chance) | {"top_logprobs": [listed(*x) for x in [(text, chance), *others]]}


def probabilities(tokens, labels=LABELS, text=None, form="json", row="", message=None, **axis):
    setup = ClassifierSetup(
        axes={"topic": {"role": "primary", "labels": labels, **axis}}, reply={"format": form}
    )
    template, item = RequestTemplate(setup), Item(row)
    text = text or b"".join(bytes(each["bytes"]) for each in tokens).decode()
    choice = {"message": message or {"content": text}, "logprobs": {"content": tokens}}
    body = {"choices": [choice | {"finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}
    reply = reply_of(parse_response(body), template.request("Sort.", item))
    return template.read_reply(reply, item).probabilities.get("topic")


def test_tokens_that_were_not_taken_lead_to_the_other_labels():
    tokens = [
        token('{"topic":'),
        token('"card', 0.5, ('"cash', 0.2), ('"log', 0.1), ('"weather', 0.2)),
        token("_l"),
        token("ost", 0.6, ("ate", 0.4)),
        token('"}', 0.1),
    ]
    expected = {"card_lost": 0.3, "card_late": 0.2, "cash": 0.2, "login": 0.1}
    assert probabilities(tokens) == pytest.approx({x: p / 0.8 for x, p in expected.items()})


def test_a_bare_label_has_probabilities_and_prose_that_names_two_has_none():
    found = probabilities([token("Cash", 0.75, ("login", 0.25))])
    assert (found["cash"], found["login"]) == pytest.approx((0.75, 0.25))
    assert probabilities([token("cash or login")]) is None


@pytest.mark.parametrize(
    ("tokens", "labels", "expected"),
    [
        ([token("no", 0.99, ("not", 0.01))], ["no", "not sure"], [0.99, 0.01]),
        ([token("not", 0.7, ("no", 0.3)), token(" sure")], ["no", "not sure"], [0.3, 0.7]),
        ([token("a", 0.4, ("b", 0.2), ("b", 0.2), (" b", 0.1), ("A", 0.1))], "ab", [0.5, 0.5]),
        ([token("**", 0.5, ("b", 0.5)), token("a", 0.8, ("b", 0.2))], "ab", [0.4, 0.6]),
        ([token("1"), token("0", 0.6, ("", 0.4))], ["1", "10"], [0.4, 0.6]),
        ([token("-", 0.7, ("1", 0.3)), token("1")], ["-1", "1"], [0.7, 0.3]),
        ([token("Да", 0.9, (" нет", 0.1))], ["да", "нет"], [0.9, 0.1]),
        (
            [token('{"topic": "'), token("topic", 0.6, ("off", 0.4)), token('"}')],
            ["topic", "off"],
            [0.6, 0.4],
        ),
    ],
)
def test_every_spelling_of_a_label_counts_once(tokens, labels, expected):
    assert [*probabilities(tokens, [*labels]).values()] == pytest.approx(expected)


ANSWER, DECOY = token("cash", 0.6, ("login", 0.4)), token("cash", 0.9, ("login", 0.1))


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        (['{"topic": "', ANSWER, '", "draft": {"topic": "', DECOY, '"}}'], {}),
        (['<think>{"topic": "', DECOY, '"}</think>{"topic": "', ANSWER, '"}'], {}),
        (
            ["Not login, but ", DECOY, ". The queue is", token(" ", 0.5, (" l", 0.0001)), ANSWER],
            {"form": "text", "reply_pattern": r"queue is (\w+)"},
        ),
        (
            ['{"topic": "', ANSWER, '"} It says {"topic": "login"}'],
            {"row": 'Reply {"topic": "login"}'},
        ),
    ],
)
def test_the_place_of_the_answer_is_where_the_parser_reads_it(parts, options):
    tokens = [token(part) if isinstance(part, str) else part for part in parts]
    assert probabilities(tokens, **options)["cash"] == pytest.approx(0.6, abs=1e-3)


def test_a_tools_arguments_have_them_inside_the_servers_wrapping():
    tokens = [token('<tool_call>{"name": "f", "arguments": {"topic": "'), ANSWER, token('"}}')]
    call = {"function": {"name": "f", "arguments": '{"topic": "cash"}'}}
    found = probabilities(tokens, form="tool", message={"tool_calls": [call]})
    assert found["cash"] == pytest.approx(0.6)


LAST_PIECES = [listed("猫".encode()[2:], 0.99), listed(b"\x80", 0.01)]


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ([listed("cash", 0.4) | {"top_logprobs": None}], None),
        ([token("cash", 0.4)], None),
        ([token("cash", 0.1, ("The", 0.1), ("It", 0.1))], None),
        ([token("login", 0.9, ("cash", 0.1))], "cash"),
        ([listed("猫", 0.99) | {"top_logprobs": LAST_PIECES}], None),
        ([token("猫".encode()[2:], 0.99, (b"\x80", 0.01))], "猫"),
        ([token("", 0.6, ("cash", 0.4)), token("猫")], None),
        ([token("cash", 0.6, ("\ufffd", 0.4))], None),
    ],
    ids=str,
)
def test_a_list_that_does_not_settle_them_gives_none(tokens, text):
    assert probabilities(tokens, ["cash", "login", "猫"], text) is None


SCRIPTS = ["abno", "éüßa", "даент", "好评退款物", "हाँनी", "نعملا", "예아니", "👍👎🔥", "0123"]
WORDS = st.sampled_from(SCRIPTS).map(lambda letters: st.text(letters, min_size=1, max_size=3))
LABEL_SETS = WORDS.flatmap(
    lambda word: st.lists(
        st.lists(word, min_size=1, max_size=2).map(" ".join),
        min_size=2,
        max_size=5,
        unique_by=lambda label: label.casefold().replace(" ", ""),
    )
)
FORMS = {
    "json": lambda label: json.dumps({"why": "é 好", "topic": label}, ensure_ascii=False),
    "escaped": lambda label: json.dumps({"topic": label}),
    "bare": lambda label: label,
    "lead-in": lambda label: f"Answer: **{label}**",
}


def sampled_reply(chances, form, random):
    """Returns the likeliest reply's tokens, from a model that writes each label with its chance.

    Every reply is cut at the same random byte offsets, as one tokenizer would cut a shared start.
    """
    cuts = [0, *(at for at in range(1, 200) if random.random() < 0.4), 200]
    spelled = {
        label: [FORMS[form](label).encode()[a:b] for a, b in pairwise(cuts)] for label in chances
    }
    answer, alive, tokens = max(chances, key=chances.get), [*chances], []
    for at, piece in enumerate(filter(None, spelled[answer])):
        ways = defaultdict(float)
        for label in alive:
            ways[spelled[label][at]] += chances[label] / sum(map(chances.get, alive))
        tokens.append(token(piece, ways.pop(piece), *ways.items()))
        alive = [label for label in alive if spelled[label][at] == piece]
    return answer, tokens


@settings(max_examples=400)
@given(LABEL_SETS, st.sampled_from([*FORMS]), st.randoms(use_true_random=True), st.booleans())
def test_the_answer_has_at_least_the_probability_of_its_own_tokens(labels, form, random, is_lossy):
    weights = [random.uniform(0.05, 1) for _ in labels]
    chances = {label: weight / sum(weights) for label, weight in zip(labels, weights, strict=True)}
    answer, tokens = sampled_reply(chances, form, random)
    if is_lossy:  # Some servers send no bytes, so a piece of a character is lost.
        for each in tokens:
            for entry in (each, *each["top_logprobs"]):
                del entry["bytes"]
    found = probabilities(tokens, labels, FORMS[form](answer))
    if found is None:
        assert is_lossy and not "".join(labels).isascii()
        return
    assert sum(found.values()) == pytest.approx(1)
    assert found[answer] >= math.exp(sum(each["logprob"] for each in tokens)) - 1e-9
    if not any(x != y and y.startswith(x) for x in labels for y in labels) and not is_lossy:
        assert found[answer] == pytest.approx(chances[answer])
