"""The arithmetic of `hf:`, and the identity that it is part of."""

from dataclasses import replace
from pathlib import Path

import pytest

import loop
from loop.inference.logged import of_comparison, run_model
from loop.inference.sources import LogSource
from loop.models.model import WeightsId
from loop.models.resolution import reopen_model, resolve_model
from loop.runlog.reader import read_any_log, read_log
from loop.ship.python_module import exported_settings, predictor_of
from tests.tickets import make_task, ticket_rows

torch = pytest.importorskip("torch", reason="the hf extra is not installed")
transformers = pytest.importorskip("transformers", reason="the hf extra is not installed")
from loop.models.providers.hf import HuggingFace, arithmetic, loading  # noqa: E402
from tests.models.tiny_models import TOPIC, TOPICS, Oracle, predicted, tiny_model  # noqa: E402

VERSION_0_2 = Path(__file__).parents[1] / "fixtures" / "format-3-hf"
SHAPE = arithmetic.Shape(64, 128, 4, 2, 16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def run(tmp_path, folder):
    task = make_task(tmp_path / "task", ticket_rows(24), ticket_rows(6, "h"))

    def run(name="1", model=f"hf:{folder}", **options):
        return loop.run(task, model=model, max_iterations=0, out=tmp_path / name, **options)

    return run


def exported_model(log):
    return predictor_of(exported_settings(LogSource.of(log))).model


def chances(model):
    predictions, _ = predicted(model, TOPIC, prompt="Sort it.")
    return [chance for each in predictions for chance in each.probabilities["topic"].values()]


@pytest.mark.parametrize("architecture", ["llama", "falcon_h1", "mistral3"])
def test_each_precision_is_near_float32_and_has_replies_of_its_own(tmp_path, architecture):
    folder = tiny_model(tmp_path, architecture)
    exact = chances(folder)
    for precision in ("bfloat16", "int8"):
        found = chances(f"{folder}+{precision}")
        assert found == pytest.approx(exact, abs=0.05) and found != pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_free_text_is_generated_in_each_precision(folder, precision):
    (found,), _ = predicted(f"{folder}+{precision}", TOPIC, ["hi"], format="text", max_tokens=3)
    assert found.reply


def test_weights_that_stay_in_16_bits_give_the_answers_of_float32(tmp_path, monkeypatch):
    tiny_model(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(loading, "_MOST_WIDENED", 0)
    monkeypatch.setattr(arithmetic, "_TILE_ROWS", 24)
    ((found,), (messages,)), oracle = predicted(tmp_path, TOPIC, ["hi"]), Oracle(tmp_path)
    expected = oracle.labels(oracle.prompt(messages), "topic", TOPICS)
    assert [*found.probabilities["topic"].values()] == pytest.approx(expected, rel=1e-4)
    loaded = loading.find_checkpoint(str(tmp_path), None).load("float32").model
    assert loaded.get_input_embeddings().weight.dtype == torch.bfloat16


def test_every_attention_kernel_gives_the_same():
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 9, 8), torch.randn(1, 2, 9, 6)
    mask = torch.full((1, 1, 5, 9), torch.finfo().min).triu(5)
    first, second = (f(query, key, value, mask, 0.3) for f in arithmetic.ATTENTION_KERNELS)
    assert torch.allclose(first, second, atol=1e-5)


def test_int8_weights_cannot_saturate_and_outliers_are_spread():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(512, 300), torch.randn(20, 512)
    inputs[:, 7] *= 60
    weights, _ = arithmetic.quantized_weights(linear.weight.detach())
    assert weights.int().view(300, -1, 2).sum(-1).abs().max() <= 128 and weights.max() > 100
    layer = arithmetic.fastest_kernel("int8", SHAPE, "cpu").convert(linear)
    with torch.no_grad():
        assert (layer(inputs) - linear(inputs)).norm() < 0.02 * linear(inputs).norm()
        assert (layer.weight - linear.weight).norm() < 0.02 * linear.weight.norm()


def test_a_kernel_that_is_wrong_or_missing_is_not_used(monkeypatch):
    def saturating(weight, scales):
        return lambda x: (x.float() @ weight.float().T).clamp(-32768, 32767) * scales

    def missing(weight, scales):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(arithmetic, "INTEGER_KERNELS", (saturating, missing))
    with pytest.raises(loop.LoopError, match="no right products in int8"):
        arithmetic.fastest_kernel("int8", SHAPE._replace(heads=2), "cpu")


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ((10, 7, 7), "float32"),
        ((10, 6, 5), "bfloat16"),
        ((10, 6, 3), "int8"),
        ((10, 99, 6), "int8"),
    ],
)
def test_auto_takes_the_most_exact_unless_another_is_much_faster_and_remembers(
    folder, monkeypatch, seconds, expected
):
    times = dict(zip(["float32", "bfloat16", "int8"], seconds, strict=True))

    def timed(precisions, shape, device):
        return [arithmetic.Timing(x, None, per_token=[99, times[x]]) for x in precisions]

    monkeypatch.setattr(arithmetic, "timed", timed)
    monkeypatch.setattr(loading, "_LEAST_TIMED", 0)
    monkeypatch.setattr(loading.Checkpoint, "device", lambda *_: "cpu")
    assert f"+{expected}+" in resolve_model(f"hf:{folder}").fingerprint
    times = {"float32": 9, "bfloat16": 1, "int8": 9} if expected == "int8" else dict(times, int8=0)
    assert f"+{expected}+" in resolve_model(f"hf:{folder}").fingerprint


def test_a_gpu_that_only_emulates_bfloat16_gets_float16(folder, monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    assert loading.find_checkpoint(str(folder), None)._precisions("cuda") == ["float32", "float16"]


def test_a_name_may_hold_a_revision_and_a_folder_an_at_sign(tmp_path):
    assert WeightsId.parse("a/b@v1+int8") == ("a/b", "v1", "int8", None)
    odd = tiny_model(tmp_path / "c++@home")
    model = resolve_model(f"hf:{odd}")
    revision = WeightsId.parse(model.fingerprint).revision
    assert (
        model.name == f"hf:{odd}"
        and model.fingerprint == f"hf:{odd}@{revision}+float32+constrained"
    )
    assert resolve_model(f"hf:{odd}@{revision[:8]}") == resolve_model(model.fingerprint) == model
    with pytest.raises(loop.LoopError, match="no longer revision 123"):
        resolve_model(f"hf:{odd}@123")


def test_a_log_keeps_its_commit_when_the_hub_moves_on(tmp_path, run, monkeypatch):
    repository, old, new = tmp_path / "hub" / "models--made--up", "a" * 40, "b" * 40
    for seed, commit in enumerate((old, new)):
        tiny_model(repository / "snapshots" / commit, seed=seed)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(old)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    path = run(model="hf:made/up")
    (repository / "refs" / "main").write_text(new)
    assert new in resolve_model("hf:made/up").fingerprint
    assert read_log(loop.resume(path, max_iterations=1)).served_models == [f"made/up@{old}"]
    assert read_any_log(loop.recheck(path).log).answers["b"].served_models == [f"made/up@{old}"]
    assert read_log(run("2", model=f"hf:made/up@{old}")).summary.total_tokens_spent == 0


def test_all_that_follows_a_run_has_its_precision(run, tmp_path, folder):
    path = run(precision="int8")
    log = read_log(path)
    assert log.fingerprint.endswith("+int8+constrained") and "int8" in log.metadata.model_note
    assert read_log(run("2")).summary.total_tokens_spent > 0
    resumed = read_log(loop.resume(path, max_iterations=1, model=f"hf:{folder}"))
    assert {step.request["precision"] for step in resumed.iterations} == {"int8"}
    with pytest.raises(loop.LoopError, match="cannot change"):
        loop.resume(path, max_iterations=2, model=f"hf:{folder}+float32")
    following = loop.run(from_log=path, max_iterations=0, out=tmp_path / "3")
    assert read_log(following).fingerprint == log.fingerprint
    same, other = (
        loop.recheck(path, precision=x, out=tmp_path / f"{x}") for x in (None, "float32")
    )
    assert read_any_log(same.log).metadata.b.fingerprint == log.fingerprint
    assert "+float32" in read_any_log(other.log).metadata.b.fingerprint
    loop.export(path, format="promptops", out=tmp_path / "suite")
    (suite,) = (tmp_path / "suite").rglob("suites/*.yaml")
    assert log.fingerprint in suite.read_text()
    assert exported_model(log).fingerprint == log.fingerprint


def test_rerun_asks_a_second_time_in_another_order_to_see_the_rounding(run, monkeypatch):
    path, orders, send_all = run(), [], HuggingFace.send_all

    def with_another_answer(self, bodies, reserve):
        orders.append([body["messages"][-1]["content"] for body in bodies])
        for reply in send_all(self, bodies, reserve):
            yield replace(reply, text='{"topic": "login", "tone": "calm"}', probabilities={})

    monkeypatch.setattr(HuggingFace, "send_all", with_another_answer)
    loop.rerun(path, rows=6)
    assert len(orders) == 2 and orders[0] == orders[1][::-1]


def test_a_precision_needs_a_model_that_runs_here(run):
    with pytest.raises(loop.LoopError, match="needs --model hf:ID"):
        run(model="local:words", precision="int8")
    with pytest.raises(loop.LoopError, match="unknown precision"):
        run(precision="int4")


def test_an_old_log_goes_on_with_its_own_scoring(run, folder, tmp_path):
    path = run(model=f"hf:{folder}+float32+whole")
    path.write_text(path.read_text().replace(read_log(path).fingerprint, f"hf:{folder}"))
    log, oracle = read_log(loop.resume(path, max_iterations=1)), Oracle(folder)
    request = log.iterations[0].request
    assert len(log.iterations) == 2 and set(request) == {"model", "revision", "messages", "score"}
    messages = [request["messages"][0], {"role": "user", "content": log.metadata.rows["C"][0].text}]
    found = {x: log.iterations[0].probabilities["C"][0][x] for x in request["score"][0]["labels"]}
    expected = oracle.whole([f'{oracle.prompt(messages)}{{"topic": "{label}' for label in found])
    assert [*found.values()] == pytest.approx(expected, rel=2e-3)
    assert read_log(run("2")).iterations[0].replies_reused == 0
    following = loop.run(from_log=path, max_iterations=0, out=tmp_path / "3")
    assert read_log(following).fingerprint.endswith("+constrained")


def test_a_log_of_version_0_2_is_reopened_as_it_was_made():
    log = read_log(VERSION_0_2 / "showcase.jsonl")
    variants = of_comparison(read_any_log(VERSION_0_2 / "showcase.versus.jsonl"), None)
    for model in (run_model(log), variants["b"].model):
        assert model.pinned_name == f"hf:{log.served_models[0]}+float32+whole"
        assert model.fingerprint == log.fingerprint
    assert exported_model(log).pinned_name == model.pinned_name


@pytest.mark.parametrize("fingerprint", ["python:os:system", "hf:an/other", "openai:a/b"])
def test_a_fingerprint_cannot_open_another_model(fingerprint):
    with pytest.raises(loop.LoopError, match="another model's"):
        reopen_model("hf:a/b", fingerprint)
