"""What a log's probabilities allow, and what its calibration did, in words."""

import shlex

from loop.analysis.calibration import Abstention, abstention, gain_shares, has_probabilities
from loop.metrics.calibration import rows_to_promise
from loop.present.numbers import count, signed
from loop.runlog.reader import RunLog
from loop.runlog.records import RunMetadata


def calibration_notes(log: RunLog) -> list[str]:
    notes, metadata = [], log.metadata
    if shares := gain_shares(log):
        notes.append(
            f"From the start prompt's own answers, {metadata.open_objective().title} on C moved by "
            f"{signed(shares.from_edits)} with the edits, and by {signed(shares.from_calibration)} "
            "more with calibration."
        )
    if found := abstention(log):
        notes.append(abstention_sentence(log, found))
    return notes


def calibrate_command(log: RunLog) -> str | None:
    """For a finished run that has probabilities, and has not used them."""
    metadata = log.metadata
    if metadata.calibrate or metadata.calibrates or not (log.summary and has_probabilities(log)):
        return None
    return None if log.summary.model_changed else f"loop calibrate {shlex.quote(str(log.path))}"


def abstention_sentence(log: RunLog, found: Abstention) -> str:
    sizes = {split: len(rows) for split, rows in log.metadata.scored_rows.items()}
    wanted = f"an accuracy of {found.min_accuracy:g}"
    if found.min_confidence is None:
        needed = rows_to_promise(found.min_accuracy, sizes["B"], sizes["C"])
        return (
            f"B is too small to promise {wanted}: at no confidence do enough of its "
            f"{count(sizes['B'], 'row')} clear it. That takes {needed:,} answered rows without a "
            "mistake, and more with any. So nothing abstains."
        )
    rule = f"answers only from a confidence of {found.min_confidence:.3f}, chosen on B"
    if not found.min_confidence:
        rule = "does not need to abstain, judging by B"
    accuracy = found.accuracy_when_answered
    result = f"It answers {found.coverage or 0:.0%} of C's {count(sizes['C'], 'row')}"
    if accuracy is not None:
        missed = ", which misses it" if accuracy < found.min_accuracy else ""
        result += f", with an accuracy of {accuracy:.3f}{missed}"
    return f"For {wanted}, the classifier {rule}. {result}."


def no_probabilities(metadata: RunMetadata) -> str:
    """Why there is nothing to calibrate, and what would give something."""
    model = metadata.model
    if metadata.policy is None and metadata.calibrates is None:
        remedy = "Another program made this run; `loop run --from LOG` measures its winner here"
    elif model.startswith("openai:") and not metadata.reply.logprobs:
        remedy = "Run with --logprobs, to ask the server for them"
    elif model.startswith("python:"):
        remedy = "Have it return loop.Prediction(probabilities={label: p, ...})"
    elif model.startswith("anthropic"):
        remedy = "Claude gives none. hf:, systemone: and openai: with --logprobs do"
    elif metadata.format_version < 3:
        remedy = "Logs of earlier versions hold none; `loop run --from LOG` makes one that does"
    elif metadata.reply.format == "text" and model.startswith("hf:"):
        remedy = "A reply in free text is generated, and only a reply in JSON is scored"
    else:
        remedy = "On a multi-label axis, hf:, systemone: and your own function give them"
    return f"there are no probabilities from {model} to calibrate. {remedy}"
