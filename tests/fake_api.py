"""A loopback server for the Anthropic and OpenAI SDKs, following their documented replies.

Its model is a toy: it knows a label's cue words only if the prompt lists them, and as a
proposer it adds one cue word from the failures. So edits really change its scores.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CACHE_MINIMUM = 1024


@dataclass
class Call:
    system: str
    user: str
    schema: dict | None
    body: dict

    @property
    def is_proposal(self):
        return bool(self.schema) and "revised_prompt" in self.schema["properties"]

    def section(self, tag):
        return re.search(rf"<{tag}>\n(.*?)\n</{tag}>", self.user, re.S)[1]


@dataclass
class Says:
    text: str
    stop: str = "end_turn"


@dataclass
class Fails:
    status: int
    kind: str = "api_error"
    message: str = "it failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    payload: bytes
    content_type: str = "text/html"


def proposal(prompt, summary="an edit"):
    fields = {"revised_prompt": prompt, "rationale": "a reason", "edit_summary": summary}
    return Says(json.dumps(fields))


def toy_model(call):
    if not call.schema:
        return Says(call.user)
    if call.is_proposal:
        failure = json.loads(call.section("failures").split("\n")[0])
        label, cue = failure["true_label"], failure["text"].split()[0]
        prompt = call.section("current_prompt")
        return proposal(prompt.replace(f"- {label}:", f"- {label}: {cue};", 1), f"{label}: {cue}")
    answer, said = {}, set(re.findall(r"\w+", call.user))
    for axis, choice in call.schema["properties"].items():
        cues = {
            label: re.search(rf"- {re.escape(label)}:(.*)", call.system) for label in choice["enum"]
        }
        known = [label for label, m in cues.items() if m and said & set(re.findall(r"\w+", m[1]))]
        answer[axis] = (known or choice["enum"])[0]
    return Says(json.dumps(answer))


class FakeApi(ThreadingHTTPServer):
    """Set `script` to a function of a call. Where it returns `None`, the toy model answers."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda call: None
        self.on_batch = lambda: None
        self.on_poll = lambda: None
        self.before_reply = lambda call: None
        self.models = None
        self.routes = {
            "/v1/messages": self.message,
            "/v1/messages/batches": self.create_batch,
            "/v1/chat/completions": self.completion,
        }
        self.served_model = None
        self.latency = 0
        self.polls_until_done = 1
        self.calls = []
        self.versions = []
        self.at_once = []
        self.billed_tokens = 0
        self.batches = {}
        self._active = 0
        self._cached = set()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def environment(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "SYSTEMONE_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "made-up-key-0123456789",
            "OPENAI_API_KEY": "made-up-key-0123456789",
        }

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # Tests kill their clients in mid-call.

    def answer(self, call, render):
        with self._lock:
            self.calls.append(call)
            self._active += 1
            self.at_once.append(self._active)
            outcome = self.script(call) or toy_model(call)
            served = self.served_model
            warm = call.system in self._cached
        time.sleep(self.latency)
        self.before_reply(call)
        with self._lock:
            self._active -= 1
            if not isinstance(outcome, Says):
                return outcome
            prefix = len(call.system) // 4
            tokens = (len(call.system) + len(call.user) + len(json.dumps(call.schema))) // 4 + 20
            cached = prefix if prefix >= CACHE_MINIMUM else 0
            self._cached.add(call.system)
            output = len(outcome.text) // 4 + 1
            self.billed_tokens += tokens + output
        reply = render(call, outcome, tokens, cached * warm, cached * (not warm), output)
        return reply | {"model": served or reply["model"]}

    def message(self, body):
        if unknown := body.keys() - {
            "model",
            "max_tokens",
            "messages",
            "system",
            "output_config",
            "tools",
        }:
            return Fails(400, "invalid_request_error", f"{unknown}: extra inputs are not permitted")
        system = "".join(block["text"] for block in body.get("system", []))
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        return self.answer(Call(system, body["messages"][0]["content"], schema, body), _message)

    def completion(self, body):
        said = {message["role"]: _text(message["content"]) for message in body["messages"]}
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        return self.answer(Call(said.get("system", ""), said["user"], schema, body), _completion)

    def create_batch(self, body):
        results = []
        for request in reversed(body["requests"]):
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", request["custom_id"])
            outcome = self.message(request["params"])
            result = {"type": "succeeded", "message": outcome}
            if isinstance(outcome, Fails):
                errored = {"type": "errored", "error": _error(outcome)}
                result = {"type": "expired"} if outcome.kind == "expired" else errored
            results.append({"custom_id": request["custom_id"], "result": result})
        name = f"msgbatch_{len(self.batches)}"
        self.batches[name] = {"results": results, "polls": 0, "at": datetime.now(UTC).isoformat()}
        return self.on_batch() or self.batch(name)

    def batch(self, name, poll=False):
        batch = self.batches[name]
        batch["polls"] += poll
        ended, size = batch["polls"] >= self.polls_until_done, len(batch["results"])
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        return {
            "id": name,
            "type": "message_batch",
            "created_at": batch["at"],
            "expires_at": batch["at"],
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts | {"succeeded" if ended else "processing": size},
            "results_url": f"{self.url}/v1/messages/batches/{name}/results" if ended else None,
        }


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _message(call, says, tokens, read, written, output):
    thinking = {"type": "thinking", "thinking": "", "signature": "s"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": call.body["model"],
        "content": [thinking, {"type": "text", "text": says.text}] if says.text else [],
        "stop_reason": says.stop,
        "usage": {
            "input_tokens": tokens - read - written,
            "output_tokens": output,
            "cache_read_input_tokens": read or None,
            "cache_creation_input_tokens": written or None,
        },
    }


def _completion(call, says, tokens, read, written, output):
    names = {"end_turn": "stop", "max_tokens": "length", "refusal": "content_filter"}
    finish = names.get(says.stop, says.stop)
    message = {"role": "assistant", "content": says.text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": call.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": tokens,
            "completion_tokens": output,
            "total_tokens": tokens + output,
            "prompt_tokens_details": {"cached_tokens": read},
        },
    }


def _error(fails):
    error = {"type": fails.kind, "message": fails.message}
    if fails.code:
        error |= {"code": fails.code, "details": {"error_code": fails.code}}
    return {"type": "error", "error": error}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.versions.append(self.headers["anthropic-version"])
        route = self.server.routes.get(self.path)
        self._send(route(body) if route else Fails(404, "not_found_error"))

    def do_GET(self):
        name, _, rest = (
            self.path.split("?")[0].removeprefix("/v1/messages/batches")[1:].partition("/")
        )
        if self.path == "/v1/models" and self.server.models:
            self._send({"data": [{"id": name} for name in self.server.models]})
        elif not name:
            listed = [self.server.batch(name) for name in reversed(self.server.batches)]
            self._send({"data": listed, "has_more": False, "first_id": None, "last_id": None})
        elif name not in self.server.batches:
            self._send(Fails(404, "not_found_error"))
        elif rest == "results":
            lines = "\n".join(map(json.dumps, self.server.batches[name]["results"]))
            self._send(Raw(lines.encode(), "application/binary"))
        else:
            self._send(self.server.on_poll() or self.server.batch(name, poll=True))

    def _send(self, outcome):
        status, headers = 200, {}
        if isinstance(outcome, Fails):
            status, headers, outcome = outcome.status, outcome.headers, _error(outcome)
        if not isinstance(outcome, Raw):
            outcome = Raw(json.dumps(outcome).encode(), "application/json")
        self.send_response(status)
        sizes = {"content-type": outcome.content_type, "content-length": len(outcome.payload)}
        for name, value in (headers | sizes).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(outcome.payload)

    def log_message(self, *_):
        pass
