"""What a private build publishes without being able to tell that it is harmless."""

from site_builder.privacy.levels import Privacy
from site_builder.privacy.scrubber import Scrubber

_WORDS_LISTED = 30


def general_review(privacy: Privacy, has_writeup: bool) -> list[str]:
    if not privacy.hides_rows:
        return []
    doubts = ["the names of files, tasks, labels, metrics and models, and your notes on a run"]
    if not privacy.hides_prompts:
        doubts.append(
            "prompts, summaries and rationales, which may paraphrase a row or hold a name that "
            "looks like a word; --no-prompts leaves them out"
        )
    return doubts + (["your write-up, which is published as you wrote it"] if has_writeup else [])


def words_to_review(name: str, scrubber: Scrubber) -> list[str]:
    words = scrubber.words_left_in()
    if not words:
        return []
    more = f" and {len(words) - _WORDS_LISTED:,} more" if words[_WORDS_LISTED:] else ""
    return [f"in {name}, words that rows hold too: {', '.join(words[:_WORDS_LISTED])}{more}"]
