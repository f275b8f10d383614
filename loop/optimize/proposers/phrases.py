"""The local proposer: adds short phrases, mined from the failures, to the labels' definitions."""

from collections.abc import Sequence

from loop.models.local.cues import LabelCues, read_cues
from loop.models.local.embedders import Embedder
from loop.optimize.feedback import Feedback
from loop.optimize.proposers import NoProposal, Proposal
from loop.optimize.proposers.phrase_mining import Mined, mine_phrases
from loop.rules.frozen import frozen_span

_NAMED_IN_PROSE = 3


class PhraseProposer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [self._propose(feedback) for feedback in feedbacks]

    def _propose(self, feedback: Feedback) -> Proposal | NoProposal:
        labels = read_cues(feedback.prompt, feedback.brief.axes)[feedback.brief.axis.name]
        cues = {label: found.cues for label, found in labels.items()}
        room = feedback.brief.constraints.max_chars - len(feedback.prompt)
        mined = mine_phrases(
            self._embedder, cues, [f.as_failure() for f in feedback.failures], room
        )
        if not mined.phrases:
            return NoProposal("no phrase that fits under the length cap helps on the failures read")
        revised = _with_phrases(feedback, labels, mined.phrases)
        return Proposal(revised, _rationale(feedback, mined), _summary(mined.phrases))


def _with_phrases(
    feedback: Feedback, labels: dict[str, LabelCues], phrases: dict[str, list[str]]
) -> str:
    lines, frozen = feedback.prompt.split("\n"), _frozen_lines(feedback)
    homeless = []
    for label, added in phrases.items():
        at = labels[label].last_line
        if at is None or at in frozen:
            homeless.append(f"- {label}: {'; '.join(added)}\n")
        else:
            lines[at] += f"\n{labels[label].indent}  also: {'; '.join(added)}"
    revised = "\n".join(lines)
    if homeless:
        return (
            f"{revised.rstrip(chr(10))}\n\nMore on {feedback.brief.axis.name}:\n{''.join(homeless)}"
        )
    return revised


def _frozen_lines(feedback: Feedback) -> set[int]:
    prompt, lines = feedback.prompt, set[int]()
    for heading in feedback.brief.constraints.frozen_headings:
        if span := frozen_span(prompt, heading):
            lines.update(range(prompt.count("\n", 0, span[0]), prompt.count("\n", 0, span[1]) + 1))
    return lines


def _rationale(feedback: Feedback, mined: Mined) -> str:
    largest = list(feedback.confusions.items())[:_NAMED_IN_PROSE]
    confusions = ", ".join(f"{pair.replace('->', ' read as ')} ({n})" for pair, n in largest)
    return (
        f"The largest confusions on A were {confusions}. From the {len(feedback.failures)} "
        f"failures read, {mined.tried} phrases were tried as additions to the true label's "
        f"definition, and {sum(map(len, mined.phrases.values()))} were kept for moving those "
        f"failures toward it. With them, {mined.fixed} of the {len(feedback.failures)} come out "
        "right. The phrases came from those same rows, so other rows will gain less."
    )


def _summary(phrases: dict[str, list[str]]) -> str:
    count, labels = sum(map(len, phrases.values())), list(phrases)
    if len(labels) > _NAMED_IN_PROSE + 1:
        labels[_NAMED_IN_PROSE:] = [f"{len(labels) - _NAMED_IN_PROSE} other labels"]
    names = " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
    return f"Added {count} phrase{'s' * (count != 1)} to {names}"
