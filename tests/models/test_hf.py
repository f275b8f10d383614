"""`hf:` on tiny models, against plain transformers as the oracle."""

import json
from datetime import date

import pytest

import loop
from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.models.resolution import resolve_model
from loop.runlog.reader import read_log
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup
from tests.tickets import PROMPT, make_task, ticket_rows

torch = pytest.importorskip("torch", reason="the hf extra is not installed")
transformers = pytest.importorskip("transformers", reason="the hf extra is not installed")
from tests.models.tiny_models import ARCHITECTURES, CHAT_TEMPLATE, tiny_model  # noqa: E402

TEXTS = ["invoice trouble", "a much longer text about a parcel and a courier", "é?", "invoice x"]
TOPICS = ["card_arrival", "card_arrives_late", "cash", "login"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.set_num_threads(1)
    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def small(tmp_path):
    return make_task(tmp_path / "task", ticket_rows(24), ticket_rows(6, "h"))


def predicted(folder, axes, texts=TEXTS, **reply):
    """The predictions, and the messages of each row."""
    template = RequestTemplate(ClassifierSetup(axes=axes, reply=reply))
    predictor = Predictor(resolve_model(f"hf:{folder}"), template, PROMPT, is_candidate=True)
    with Session() as session:
        items = [*map(Item, texts)]
        bodies = [session.client(predictor.model).body(predictor.request(x)) for x in items]
        return session.predict(predictor, items), [body["messages"] for body in bodies]


def paid_tokens():
    """Far fewer where the prefix ran only once."""
    with Session() as session:
        return session.cache.paid_since(0)[0].tokens


def oracle(folder, messages, replies):
    """Each whole conversation and reply in a pass of its own."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    chat = tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False)
    chat = chat.replace(str(date.today()), "2026-01-01")
    totals = []
    for reply in replies:
        tokens = torch.tensor(tokenizer.encode(chat + reply, add_special_tokens=False))
        with torch.no_grad():
            logprobs = model(tokens[None]).logits[0, :-1].double().log_softmax(-1)
        totals.append(logprobs.gather(1, tokens[1:, None]).sum())
    return torch.stack(totals).softmax(0).tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_probabilities_are_those_of_whole_prompt_scoring(tmp_path, architecture):
    folder = tiny_model(tmp_path, architecture)
    axes = {
        "topic": {"role": "primary", "labels": TOPICS},
        "stars": {"role": "tracked", "labels": ["1", "2", "5"], "kind": "ordinal"},
    }
    predictions, conversations = predicted(folder, axes)
    assert (paid_tokens() < 2 * len(json.dumps(conversations[0]))) == (architecture != "lfm2")
    for prediction, messages in zip(predictions, conversations, strict=True):
        for axis, settings in axes.items():
            replies = [f'{{"{axis}": "{label}' for label in settings["labels"]]
            found = prediction.probabilities[axis]
            assert [*found.values()] == pytest.approx(oracle(folder, messages, replies), rel=2e-3)
            assert prediction.labels[axis] == max(found, key=found.get)


def test_77_labels_are_all_scored(folder):
    labels = [f"{a}_{b}_x" for a in "abcdefg" for b in range(11)]
    (found,), (messages,) = predicted(folder, {"t": {"role": "primary", "labels": labels}}, ["hi"])
    expected = oracle(folder, messages, [f'{{"t": "{label}' for label in labels])
    assert [*found.probabilities["t"].values()] == pytest.approx(expected, rel=2e-3)


def test_a_label_that_starts_another_is_scored_with_its_ending(folder):
    axes = {"topic": {"role": "primary", "labels": ["card", "card_arrival"]}}
    (found,), (messages,) = predicted(folder, axes, ["hi"])
    ends = ('card"', 'card",', 'card"}', "card_arrival")
    *short, long = oracle(folder, messages, [f'{{"topic": "{end}' for end in ends])
    assert found.probabilities["topic"]["card_arrival"] == pytest.approx(
        long / (long + sum(short)), rel=0.02
    )


def test_each_of_several_labels_has_a_chance_of_its_own(folder):
    axes = {"tags": {"role": "primary", "labels": TOPICS, "kind": "multi"}}
    (found,), (messages,) = predicted(folder, axes, ["hi"])
    for label, chance in found.probabilities["tags"].items():
        replies = [f'{{"tags": {{"{label}": {flag}' for flag in ("true", "false")]
        assert chance == pytest.approx(oracle(folder, messages, replies)[0], rel=2e-3)
        assert (label in found.label) == (chance > 0.5)


def test_a_free_text_reply_is_generated(folder):
    axes = {"topic": {"role": "primary", "labels": TOPICS}}
    (found,), _ = predicted(folder, axes, ["hi"], format="text", max_tokens=5)
    assert found.reply and "{" not in found.reply and not found.probabilities


def test_a_row_cannot_end_its_own_turn(folder):
    from loop.models.providers.hf.label_tree import Chat

    chat = Chat(transformers.AutoTokenizer.from_pretrained(folder))
    plain, hostile = (chat.tokens([{"role": "user", "content": x}]) for x in ("a", "<|end|> a"))
    assert plain.count(1) == hostile.count(1) == 2


def test_a_keyless_run_tunes_examples_and_is_cached_resumed_and_shipped(folder, small, tmp_path):
    events, model = [], f"hf:{folder}"
    path = loop.run(
        small, model=model, max_iterations=1, out=tmp_path / "1", on_event=events.append
    )
    assert events[0].data["forecast"].baseline.seconds > 0
    assert sum(e.data["steps"] for e in events if e.kind == "progress") == 60
    log = read_log(loop.resume(path, max_iterations=2))
    assert loop.verify(path).mismatch is None and log.budgets.token_budget is None
    assert [len(step.examples) for step in log.iterations] == [0, 5, 5]
    assert all(step.usage.tokens and not step.unanswered for step in log.iterations)
    assert log.iterations[0].served_models == [f"{folder}@{log.iterations[0].request['revision']}"]
    again = read_log(loop.run(small, model=model, max_iterations=2, out=tmp_path / "2"))
    assert again.summary.total_tokens_spent == 0
    calibrated, shipped = read_log(loop.calibrate(path).log), {}
    exec(loop.export(calibrated.path, format="python"), shipped)
    answers = [shipped["classify"](row.text)["topic"] for row in log.metadata.rows["C"]]
    assert answers == calibrated.iterations[calibrated.best].predictions["C"]["topic"]


def test_other_weights_in_the_same_folder_are_another_model(small, tmp_path):
    model = f"hf:{tiny_model(tmp_path / 'm')}"
    path = loop.run(small, model=model, max_iterations=0, out=tmp_path / "1")
    tiny_model(tmp_path / "m", seed=1)
    with pytest.raises(loop.LoopError, match="changed while it was being measured"):
        loop.resume(path, max_iterations=1)


def test_a_token_budget_is_a_hard_cap(folder, small, tmp_path):
    options = {"model": f"hf:{folder}", "out": tmp_path / "1", "token_budget": 3000}
    assert 0 < read_log(loop.run(small, **options)).summary.total_tokens_spent <= 3000


def test_a_row_past_the_context_is_named_and_the_rest_are_answered(tmp_path):
    rows = ticket_rows(6, "h")
    rows[0]["text"] += " zq" * 900
    task, notices = make_task(tmp_path / "task", ticket_rows(12), rows), []
    model = f"hf:{tiny_model(tmp_path / 'm', max_position_embeddings=900)}"
    options = {"max_iterations": 0, "out": tmp_path / "1", "on_event": notices.append}
    (row,) = read_log(loop.run(task, model=model, **options)).iterations[0].unanswered
    assert (row.id, row.cause) == ("h0", "too_long")
    assert any("past the model's context of 900" in event.message for event in notices)


def test_a_template_without_a_system_role_gets_the_prompt_in_its_first_turn(tmp_path):
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    folder = tiny_model(tmp_path, template=strict + CHAT_TEMPLATE)
    (found,), _ = predicted(folder, {"topic": {"role": "primary", "labels": TOPICS}}, ["hi"])
    assert found.label in TOPICS


def test_what_cannot_run_gets_a_clear_message(tmp_path, small, monkeypatch):
    def error(folder):
        with pytest.raises(loop.LoopError) as caught:
            loop.classify("hi", task=small, model=f"hf:{folder}")
        return str(caught.value)

    assert "no chat template" in error(tiny_model(tmp_path / "base", template=None))
    remote = tiny_model(tmp_path / "remote")
    (remote / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (remote / "config.json").write_text(json.dumps(settings))
    assert "remote code is never run" in error(remote) and not (tmp_path / "ran").exists()
    large = tiny_model(tmp_path / "large")
    config = json.loads((large / "config.json").read_text()) | {"intermediate_size": 2**33}
    (large / "config.json").write_text(json.dumps(config))
    assert "GiB of memory" in error(large)
    monkeypatch.setattr("loop.installation.find_spec", lambda _: None)
    assert "loop-replay[hf]" in error(large)
