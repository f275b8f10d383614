import pytest

import loop
from loop.models.prices import cost_of, price_of
from loop.runlog.reader import read_log
from loop.runlog.setup import Usage
from tests.fake_api import Says, proposal
from tests.tickets import PROMPT, decisions


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("kind", ["token", "cost"])
def test_a_budget_is_a_hard_cap_and_a_larger_one_continues(
    api, tickets, tmp_path, monkeypatch, kind, batch
):
    options = {"model": "anthropic", "max_iterations": 3, "batch": batch, "max_prompt_chars": 400}
    # The proposer is paid in full while the rows are batched, so its request must stay small.
    options |= {"training_bytes": 0, "examples": 0} if kind == "cost" else {}
    whole = read_log(loop.run(tickets, out=tmp_path / "whole.jsonl", **options))
    spent = [step.usage.tokens if kind == "token" else step.cost for step in whole.iterations]
    budget = sum(spent[:2]) + 1.3 * spent[2]  # Too little for that edit and the verdict.
    calls, api.billed_tokens = len(api.calls), 0
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "second"))
    name = f"{kind}_budget"
    limit = {name: int(budget) if kind == "token" else budget}
    log = read_log(loop.run(tickets, out=tmp_path / "capped.jsonl", **options, **limit))
    summary = log.summary
    assert summary.done_signal == ("budget_tokens" if kind == "token" else "budget_cost")
    assert summary.total_tokens_spent == api.billed_tokens
    assert (api.billed_tokens if kind == "token" else summary.total_cost) <= budget
    assert len(log.iterations) == 2
    assert loop.verify(log.path).mismatch is None

    resumed = read_log(loop.resume(log.path, **{name: 1_000_000}))
    assert decisions(resumed) == decisions(whole)
    assert len(api.calls) == 2 * calls
    assert resumed.summary.total_cost == pytest.approx(whole.summary.total_cost)
    assert loop.verify(log.path).mismatch is None


def test_the_cap_holds_when_answers_are_far_longer_than_forecast(api, tickets, tmp_path):
    api.script = lambda call: Says("x" * 4 * (call.body["max_tokens"] - 1), "max_tokens")
    with pytest.raises(loop.LoopError, match="token budget"):
        loop.run(
            tickets,
            model="openai:toy",
            token_budget=24_000,
            examples=0,
            training_bytes=0,
            out=tmp_path / "run.jsonl",
        )
    assert 19_000 < api.billed_tokens <= 24_000
    assert read_log(tmp_path / "run.jsonl").iterations == []


def test_a_pass_that_cannot_finish_is_not_started(api, tickets, tmp_path):
    api.script = lambda call: proposal(PROMPT + "long " * 700) if call.is_proposal else None
    out = loop.run(tickets, model="anthropic", token_budget=25_000, out=tmp_path / "run.jsonl")
    assert read_log(out).summary.done_signal == "budget_tokens"
    assert api.calls[-1].is_proposal


def test_a_cut_short_round_still_counts_when_the_cache_is_gone(api, tickets, tmp_path, monkeypatch):
    api.script = lambda call: proposal(PROMPT + "long " * 700) if call.is_proposal else None
    out = loop.run(tickets, model="anthropic", token_budget=25_000, out=tmp_path / "run.jsonl")
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "elsewhere"))
    loop.resume(out, token_budget=500_000, max_iterations=1)
    assert read_log(out).summary.total_tokens_spent == api.billed_tokens
    assert loop.verify(out).mismatch is None


def test_a_run_that_fits_no_iteration_is_refused_unspent(api, tickets, tmp_path):
    with pytest.raises(loop.LoopError, match="no iteration fits"):
        loop.run(tickets, model="anthropic", token_budget=8000, out=tmp_path / "run.jsonl")
    assert api.calls == []
    assert not (tmp_path / "run.jsonl").exists()


def test_an_iteration_fits_only_if_its_reservation_does(tickets):
    options = {"model": "anthropic", "max_prompt_chars": 60_000}
    forecast = loop.check(tickets, **options).forecast
    budget = forecast.baseline.tokens + 3 * forecast.iteration.tokens
    assert loop.check(tickets, token_budget=budget, **options).forecast.iterations_fit == 0
    roomy = loop.check(tickets, token_budget=budget, model="anthropic").forecast
    assert roomy.iterations_fit_without_growth == 2


@pytest.mark.parametrize(
    ("limits", "binding", "signal"),
    [
        ({"token_budget": 150_000, "cost_budget": 20}, "token_budget", "budget_tokens"),
        ({"cost_budget": 0.3}, "cost_budget", "budget_cost"),
    ],
)
def test_the_forecast_allows_for_growth_and_names_the_cap_that_binds(
    api, tickets, tmp_path, limits, binding, signal
):
    def fill_half_the_room(call):
        prompt = call.section("current_prompt")
        return proposal(prompt + "\nTake care." * ((3600 - len(prompt)) // 22))

    api.script = lambda call: fill_half_the_room(call) if call.is_proposal else None
    options = {"model": "anthropic", "max_prompt_chars": 3600, "policy": "last", "plateau": 9}
    options["examples"] = 0  # This proposer names none.
    forecast = loop.check(tickets, **options, **limits).forecast
    log = read_log(loop.run(tickets, out=tmp_path / "run.jsonl", **options, **limits))
    assert (forecast.binding_limit, log.summary.done_signal) == (binding, signal)
    assert forecast.iterations_fit == len(log.iterations) - 1
    assert forecast.iterations_fit_without_growth > forecast.iterations_fit + 1


def test_the_forecast_counts_a_schema_that_is_also_sent_in_words(api, tickets, tmp_path):
    options = {"model": "openai:toy", "max_iterations": 0}
    forecast = loop.check(tickets, **options).forecast
    loop.run(tickets, out=tmp_path / "run.jsonl", **options)
    assert forecast.baseline.tokens == pytest.approx(api.billed_tokens, rel=0.15)


def test_the_forecast_is_near_the_bill(api, tickets, tmp_path):
    forecast = loop.check(tickets, model="anthropic").forecast
    assert api.calls == []
    out = loop.run(tickets, model="anthropic", max_iterations=1, out=tmp_path / "run.jsonl")
    for step, estimate in zip(
        read_log(out).iterations, (forecast.baseline, forecast.iteration), strict=True
    ):
        assert estimate.calls == step.usage.calls
        assert estimate.tokens == pytest.approx(step.usage.tokens, rel=0.25)
        assert estimate.cost == pytest.approx(step.cost, rel=0.25)


def test_an_unknown_price_is_unknown_until_the_user_gives_it(api, tickets, tmp_path, monkeypatch):
    assert loop.check(tickets, model="openai:toy").forecast.baseline.cost is None
    with pytest.raises(loop.LoopError, match="price of openai:toy is unknown"):
        loop.run(tickets, model="openai:toy", cost_budget=5, out=tmp_path / "run.jsonl")
    (prices := tmp_path / "prices.toml").write_text('["openai:toy"]\ninput = 1\noutput = 2')
    monkeypatch.setenv("LOOP_PRICES", str(prices))
    assert loop.check(tickets, model="openai:toy", cost_budget=5).forecast.baseline.cost > 0
    prices.write_text('["openai:toy"]\ninput = 1\noutptu = 2')
    with pytest.raises(loop.LoopError, match="outptu: unknown key"):
        loop.check(tickets, model="openai:toy")


def test_each_kind_of_token_has_its_price():
    usage = Usage(
        input_tokens=1e6, output_tokens=2e6, cache_read_tokens=1e7, cache_write_tokens=4e6
    )
    price = price_of("anthropic:claude-sonnet-4-6")
    assert cost_of(usage, price) == pytest.approx(3 + 30 + 3 + 15)
    assert cost_of(usage, price, batched=True) == pytest.approx(25.5)


def test_a_long_prompt_is_priced_at_its_tier(tmp_path, monkeypatch):
    haiku = price_of("anthropic:claude-haiku-5-5")
    usage = Usage(calls=1, input_tokens=50_000, cache_read_tokens=50_000, output_tokens=1000)
    assert cost_of(usage, haiku) == pytest.approx(0.006)
    assert cost_of(usage + usage, haiku) == pytest.approx(0.012)
    assert cost_of(usage + Usage(input_tokens=1), haiku) == pytest.approx(0.03, rel=1e-3)
    tiered = '["openai:toy"]\ninput = 1\noutput = 2\ntiers = [{ above = 9, input = 3, output = 4 }]'
    (prices := tmp_path / "prices.toml").write_text(tiered)
    monkeypatch.setenv("LOOP_PRICES", str(prices))
    assert cost_of(Usage(cache_read_tokens=10**6), price_of("openai:toy")) == 3
