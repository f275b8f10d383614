"""Time to audit a code base of 10,000 files."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.process import measure

FILES = 10_000
TARGET_SECONDS = 10
_ONE_PROMPT_IN = 20

_PYTHON = '''
def total_{n}(orders: list[dict], rate: float = 0.2) -> float:
    """Adds up the open orders, with tax."""
    amounts = [order["price"] * order["count"] for order in orders if order["open"]]
    return round(sum(amounts) * (1 + rate), 2)
'''
_SCRIPT = "export const total{n} = (orders) => orders.reduce((sum, o) => sum + o.price, 0);\n"
_CALL = """
RULES = "Sort each ticket into billing, shipping or other."

def sort(client, ticket):
    return client.messages.create(system=RULES, messages=[{"role": "user", "content": ticket}])
"""


def write_code_base(root: Path) -> None:
    """Half Python and half TypeScript, 100 lines a file. One file in 20 calls a model."""
    (root / ".gitignore").write_text("".join(f"build-{n}/\n*.tmp{n}\n" for n in range(25)))
    python = "".join(_PYTHON.format(n=n) for n in range(20))
    script = "".join(_SCRIPT.format(n=n) for n in range(100))
    for n in range(FILES):
        folder = root / f"area{n // 1000}" / f"part{n // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        if n % 2:
            (folder / f"file{n}.ts").write_text(script)
        else:
            (folder / f"file{n}.py").write_text(python + ("" if n % _ONE_PROMPT_IN else _CALL))


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        code = Path(scratch, "code")
        code.mkdir()
        write_code_base(code)
        seconds = measure("audit", code, "--json", folder=scratch).seconds
        report = json.loads(Path(scratch, "output.txt").read_text())
    assert (report["files_read"], report["detected_prompts"]) == (FILES, FILES // _ONE_PROMPT_IN)
    print(f"Auditing {FILES:,} files: {seconds:.2f} s (target: at most {TARGET_SECONDS} s)")
    return 0 if seconds <= TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
