"""A chat in OpenAI's fine-tuning form, as its last question, the answer, and the system text."""

from loop.tables.source import TableSource
from loop.tables.table import Record, column_key

SYSTEM, HISTORY = "system", "history"


def with_chat_columns(source: TableSource, record: Record) -> Record:
    """A record that has a text or a label of its own is returned as it is."""
    messages = record.get("messages")
    if not isinstance(messages, list) or not {"text", "label"}.isdisjoint(map(column_key, record)):
        return record
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return record
    turns = [(str(message["role"]), _content(message)) for message in messages]
    system = [text for role, text in turns if role in ("system", "developer")]
    turns = [(role, text) for role, text in turns if role not in ("system", "developer")]
    answer = turns.pop()[1] if turns and turns[-1][0] == "assistant" else ""
    text = turns.pop()[1] if turns and turns[-1][0] == "user" else ""
    history = "\n".join(f"{role}: {said}" for role, said in turns)
    found = {"label": answer, SYSTEM: "\n\n".join(system), HISTORY: history}
    columns = {"text": text} | {name: value for name, value in found.items() if value}
    source.hints.texts["text"] = source.hints.labels["label"] = None
    source.hints.is_chat = True
    taken = set(map(column_key, record))
    return record | {name: value for name, value in columns.items() if name not in taken}


def _content(message: Record) -> str:
    """Of an answer that is a call of a tool, the arguments."""
    content = message.get("content")
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(part for part in parts if isinstance(part, str))
    match message:
        case {"tool_calls": [{"function": {"arguments": str(arguments)}}, *_]}:
            return arguments
        case _:
            return str(content) if isinstance(content, str) else ""
