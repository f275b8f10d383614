"""`hf:` on tiny models, against plain transformers as the oracle."""

import json

import pytest

import loop
from loop.inference.session import Session
from loop.runlog.reader import read_log
from tests.tickets import PROMPT, make_task, ticket_rows

torch = pytest.importorskip("torch", reason="the hf extra is not installed")
transformers = pytest.importorskip("transformers", reason="the hf extra is not installed")
from loop.models.providers.hf import loading, scoring  # noqa: E402
from loop.models.providers.hf.label_tree import Chat, LabelTree, choices_of  # noqa: E402
from tests.models.tiny_models import (  # noqa: E402
    ARCHITECTURES,
    CHAT_TEMPLATE,
    TEXTS,
    TOPIC,
    TOPICS,
    Oracle,
    predicted,
    tiny_model,
)

TURNS = "{% for m in messages %}<|start|>{{ m.role }}OPENING{{ m.content }}<|end|>{% endfor %}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def small(tmp_path):
    return make_task(tmp_path / "task", ticket_rows(24), ticket_rows(6, "h"))


def paid_tokens():
    with Session() as session:
        return session.cache.paid_since(0)[0].tokens


def assert_as_the_oracle(folder, axes, texts=TEXTS, **options):
    predictions, conversations = predicted(folder, axes, texts, **options)
    oracle = Oracle(folder)
    for prediction, messages in zip(predictions, conversations, strict=True):
        for axis, settings in axes.items():
            found = prediction.probabilities[axis]
            expected = oracle.labels(oracle.prompt(messages), axis, settings["labels"])
            assert [*found.values()] == pytest.approx(expected, rel=2e-3)
            assert prediction.labels[axis] == max(found, key=found.get)
    return [len(oracle.tokenizer.encode(oracle.prompt(each))) for each in conversations]


def template(before_answer, generation_prompt):
    opening = "{{ '" + before_answer + "' if m.role == 'assistant' else ':' }}"
    ending = (
        "{% if add_generation_prompt %}<|start|>assistant{{ '"
        + generation_prompt
        + "' }}{% endif %}"
    )
    return TURNS.replace("OPENING", opening) + ending


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_probabilities_are_those_of_constrained_decoding(tmp_path, architecture):
    axes = TOPIC | {"stars": {"role": "tracked", "labels": ["1", "2", "5"], "kind": "ordinal"}}
    lengths = assert_as_the_oracle(tiny_model(tmp_path, architecture), axes, prompt="Sort it.")
    assert paid_tokens() < 2 * lengths[0], "the prefix ran more than once"


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_77_labels_are_all_scored(tmp_path, architecture):
    labels = [f"{a}_{b}_x" for a in "abcdefghijk" for b in range(7, 14)]
    axes = {"t": {"role": "primary", "labels": labels}}
    assert_as_the_oracle(tiny_model(tmp_path, architecture), axes, ["hi"], prompt="Sort it.")


@pytest.mark.parametrize(
    "labels",
    [["card", "card_arrival"], ["why?", "why!", "why"], ["a (refund)", "a (refund) b", "(fee)"]],
)
def test_a_label_is_scored_with_the_ending_that_the_model_would_write(folder, labels):
    assert_as_the_oracle(folder, {"topic": {"role": "primary", "labels": labels}}, ["hi"])


def test_tokens_that_tell_no_labels_apart_are_not_read(folder):
    chat = Chat(transformers.AutoTokenizer.from_pretrained(folder))

    def paths(labels):
        axis = {"name": "t", "path": ["t"], "labels": labels, "several": False}
        return LabelTree(chat, choices_of([axis])).paths

    assert paths(["1", "2"]) == paths(["1 and a long tail", "2 with another"])


def test_each_of_several_labels_has_a_chance_of_its_own(folder):
    axes = {"tags": {"role": "primary", "labels": TOPICS, "kind": "multi"}}
    ((found,), (messages,)), oracle = predicted(folder, axes, ["hi"]), Oracle(folder)
    for label, chance in found.probabilities["tags"].items():
        start = f'{oracle.prompt(messages)}{{"tags": {{"{label}": '
        expected, _ = oracle.constrained([[start + "true"], [start + "false"]])
        assert chance == pytest.approx(expected, rel=2e-3)
        assert (label in found.label) == (chance > 0.5)


@pytest.mark.parametrize(
    ("before_answer", "generation_prompt", "expected", "always_thinks"),
    [
        (":", ":", ":", False),
        ("<|channel|>final<|message|>", "", "<|channel|>final<|message|>", True),
        (":", ":<think>\n", ":", True),
        (":<think>\n\n</think>\n", ":<think>\n", ":<think>\n\n</think>\n", True),
        (":", ":<think></think>", ":<think></think>", False),
        (": ", ":", ": ", False),
    ],
)
def test_labels_are_scored_where_an_answer_is_written(
    tmp_path, small, before_answer, generation_prompt, expected, always_thinks
):
    folder = tiny_model(tmp_path / "m", template=template(before_answer, generation_prompt))
    ((found,), (messages,)), oracle = predicted(folder, TOPIC, ["hi"]), Oracle(folder)
    prompt = oracle.prompt(messages).removesuffix(generation_prompt) + expected
    chances = oracle.labels(prompt, "topic", TOPICS)
    assert [*found.probabilities["topic"].values()] == pytest.approx(chances, rel=2e-3)
    events = []
    loop.run(
        small, model=f"hf:{folder}", max_iterations=0, out=tmp_path / "1", on_event=events.append
    )
    assert any("think before it answers" in event.message for event in events) == always_thinks


def test_a_template_in_a_file_of_its_own_that_takes_parts_is_used(tmp_path):
    in_parts = CHAT_TEMPLATE.replace("m.content", "m.content[0].text")
    folder = tiny_model(tmp_path / "parts", template=None)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": in_parts}))
    found, expected = (predicted(x, TOPIC)[0] for x in (folder, tiny_model(tmp_path / "plain")))
    assert [x.probabilities for x in found] == [x.probabilities for x in expected]


def test_rows_on_both_sides_of_long_ropes_limit_are_right(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    folder = tiny_model(
        tmp_path,
        "phi3",
        rope_parameters={"rope_type": "longrope", **factors},
        original_max_position_embeddings=400,
    )
    texts = ["a", "b" + " zq" * 100, "c"]
    short, long, _ = assert_as_the_oracle(folder, TOPIC, texts, prompt="Sort it.")
    assert short + 40 < 400 < long


@pytest.mark.parametrize("architecture", ["mistral", "lfm2"])
def test_a_prefix_is_encoded_again_only_from_where_it_changed(tmp_path, architecture):
    folder, paid = tiny_model(tmp_path, architecture), []
    for ending in ("One.", "Two.", "Three."):
        assert_as_the_oracle(folder, TOPIC, TEXTS[:2], prompt=PROMPT * 3 + ending)
        paid.append(paid_tokens() - sum(paid))
    assert paid[2] < paid[0] * 0.6


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_a_search_that_returns_to_its_best_prompt_does_not_encode_it_again(tmp_path, architecture):
    folder, paid = tiny_model(tmp_path, architecture), []
    for turn, opening in enumerate(("Best. ", "Edit. ", "Best. ", "Other. ", "Best. ", "Edit. ")):
        texts = [f"{text} {turn}" for text in TEXTS[:2]]
        assert_as_the_oracle(folder, TOPIC, texts, prompt=opening + PROMPT * 3)
        paid.append(paid_tokens() - sum(paid))
    assert [tokens < paid[0] * 0.6 for tokens in paid] == [False, False, True, False, True, False]


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_a_pack_that_runs_out_of_memory_is_halved(tmp_path, monkeypatch, architecture):
    folder, most = tiny_model(tmp_path, architecture), [100]
    model = loading.find_checkpoint(str(folder), None).load("float32").model

    def fail_midway(_layer, inputs):
        if inputs[0][..., 0].numel() > most[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.model.layers[1].register_forward_pre_hook(fail_midway)
    assert_as_the_oracle(folder, TOPIC, [*TEXTS, "a long row " * 40], prompt="Sort it.")
    most[0] = 0
    with pytest.raises(loop.LoopError, match="ran out of memory"):
        predicted(folder, TOPIC, ["another"])


def test_a_model_that_fails_the_check_of_its_scorers_is_run_plainly(tmp_path, monkeypatch):
    for kind in (scoring.PackedScorer, scoring.BranchingScorer):
        monkeypatch.setattr(kind, "set_prefix", lambda *_: None)
    lengths = assert_as_the_oracle(tiny_model(tmp_path), TOPIC, prompt="Sort it.")
    assert paid_tokens() > sum(lengths)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_the_forecast_counts_the_tokens_of_the_path_that_is_taken(tmp_path, small, architecture):
    model, events = f"hf:{tiny_model(tmp_path / 'm', architecture)}", []
    path = loop.run(
        small, model=model, max_iterations=0, out=tmp_path / "1", on_event=events.append
    )
    forecast = next(x.data["forecast"] for x in events if "forecast" in x.data)
    assert forecast.baseline.tokens == pytest.approx(read_log(path).iterations[0].usage.tokens, 0.1)


def test_a_quantized_checkpoint_is_sized_by_its_files(tmp_path):
    config = json.loads((tiny_model(tmp_path) / "config.json").read_text())
    config |= {"intermediate_size": 2**33, "quantization_config": {"quant_method": "awq"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    checkpoint, size = (
        loading.find_checkpoint(str(tmp_path), None),
        (tmp_path / "model.safetensors").stat().st_size,
    )
    assert size < checkpoint.bytes_needed(checkpoint.best_precision()) < 2 * size


def test_a_free_text_reply_is_generated(folder):
    axes = {"topic": {"role": "primary", "labels": TOPICS}}
    (found,), _ = predicted(folder, axes, ["hi"], format="text", max_tokens=5)
    assert found.reply and "{" not in found.reply and not found.probabilities


def test_a_row_cannot_end_its_own_turn(folder):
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
