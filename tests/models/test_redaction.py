import base64
import json

import pytest

from loop import LoopError
from loop.redaction import redact
from tests.fake_api import Fails, Says
from tests.models.asking import ask, rows

SECRET = "made-up/s3cret"
ROUTES = {
    "OPENAI_API_KEY": f" {SECRET}\n",
    "ANTHROPIC_AUTH_TOKEN": SECRET,
    "OPENROUTER_API_KEY": SECRET,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "ANTHROPIC_CUSTOM_HEADERS": f"X-Team: red\nX-Gateway-Key: {SECRET}",
    "OPENAI_CUSTOM_HEADERS": f"Authorization: Bearer {SECRET}",
    "OTEL_EXPORTER_OTLP_HEADERS": f"team=red,key={SECRET}",
    "OPENAI_BASE_URL": "http://user:made-up%2Fs3cret@127.0.0.1:9/v1",
    "ANTHROPIC_BASE_URL": f"http://127.0.0.1:9/?api-version=1&key={SECRET}",
    "https_proxy": f"user:{SECRET}@127.0.0.1:80a0",
}


@pytest.mark.parametrize("name", ROUTES)
def test_a_secret_is_taken_out_whatever_its_route(monkeypatch, name):
    monkeypatch.setenv(name, ROUTES[name])
    for echo in (SECRET, "made-up%2Fs3cret", r"made-up\/s3cret"):
        assert redact(f"team red sent {echo}.") == f"team red sent [{name}]."


def test_credentials_are_taken_out_of_a_basic_header_and_of_any_url(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://user:pw@127.0.0.1:9")
    assert redact(f"Basic {base64.b64encode(b'user:pw').decode()}") == "Basic [OPENAI_BASE_URL]"
    assert redact("http://a:b@127.0.0.1:9/x") == "http://[credentials]@127.0.0.1:9/x"


def test_a_placeholder_key_changes_no_answer(api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    api.script = lambda call: Says(json.dumps({"topic": "anything"}))
    assert "anything" in ask("openai:toy", rows(1, "Labels: anything, nothing"))[0].text
    assert "anything" not in ask("openai:toy", rows(1))[0].text
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert redact("none of it") == "none of it"


def test_a_secret_is_taken_out_before_a_servers_error_is_shortened(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Gateway-Key: {SECRET}")
    api.script = lambda call: Fails(401, message="x" * 290 + SECRET)
    with pytest.raises(LoopError) as raised:
        ask("anthropic", rows(1))
    assert "made-up" not in str(raised.value)
