"""The calls that send text to a model, and the arguments that hold it."""

import re
from typing import NamedTuple

INSTRUCTING_ROLES = ("system", "developer")
INSTRUCTING_KEYS = ("system", "system_prompt", "system_instruction", "instructions", "preamble")
TEXT_KEYS = (
    *INSTRUCTING_KEYS, "messages", "prompt", "input", "contents", "template", "content", "text",
    "parts", "requests", "params",
)  # fmt: skip

# Anthropic, OpenAI, Mistral, Google, Bedrock, Ollama, LiteLLM and the agent frameworks.
_BY_KEYWORD = (
    r"(?:messages|batches|completions|responses|assistants|Completion)\.(?:with_\w+\.)?"
    r"(?:a?create|stream|parse)|chat\.complete|converse(?:_stream)?|ollama\.(?:chat|generate)"
    r"|litellm\.a?completion|\ba?completion|\bAgent|GenerativeModel|GenerateContentConfig"
)
_TEXT_FIRST = r"generate_content\w*|from_template|from_messages|PromptTemplate|HumanMessage"
_CALL = re.compile(rf"(?:{_BY_KEYWORD}|(?P<first>{_TEXT_FIRST})|(?P<system>SystemMessage))$")
# Each such call has one of these on some line.
HINTS = (
    ".messages", "messages.create", "ompletion.", "completions.", "completion(", ".responses",
    ".assistants", "chat.complete", "converse", "ollama.", "Agent(", "GenerativeModel",
    "GenerateContent", "generate_content", "from_messages",
    "PromptTemplate", "from_template", "HumanMessage", "SystemMessage",
)  # fmt: skip


class SdkCall(NamedTuple):
    takes_text_first: bool
    instructs: bool


def sdk_call(dotted_name: str) -> SdkCall | None:
    found = _CALL.search(dotted_name)
    return (
        SdkCall(bool(found["first"] or found["system"]), bool(found["system"])) if found else None
    )


def may_call_sdk(source: str) -> bool:
    """Spares most files the cost of parsing."""
    return any(hint in source for hint in HINTS)
