"""`python -m loop.runlog.schema` prints the JSON Schema of one line of a log."""

import json

from pydantic import TypeAdapter

from loop.runlog.comparisons import ComparisonRecord, SettlementRecord
from loop.runlog.records import AnyRecord
from loop.runlog.setup import FORMAT_VERSION


def schema_text() -> str:
    line: TypeAdapter[object] = TypeAdapter(AnyRecord | ComparisonRecord | SettlementRecord)
    schema = line.json_schema()
    # The records default these fields for their writer's sake, but a line must state them.
    for definition in schema["$defs"].values():
        for field in ("format_version", "type"):
            if field in definition["properties"]:
                definition.setdefault("required", []).insert(0, field)
    schema["$defs"]["SplitScore"]["required"].remove("objective")  # Format 1 has none.
    heading = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of a loop-replay log, format {FORMAT_VERSION} or older",
    }
    return json.dumps(heading | schema, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
