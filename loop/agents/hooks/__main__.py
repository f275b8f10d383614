"""Reads a hook event from stdin, and answers in the JSON that both agents read."""

import json
import sys


def main() -> None:
    """Answers one event. A failure of the hook itself never blocks the user."""
    try:
        from loop.agents.hooks.events import answer

        if reply := answer(json.loads(sys.stdin.buffer.read())):
            print(json.dumps(reply))
    except Exception as error:
        # The message could quote the event, which may hold a secret.
        print(f"loop's hook was skipped ({type(error).__name__})", file=sys.stderr)


if __name__ == "__main__":
    main()
