"""What a transcript says of itself: how full the context is, and what the session is about."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import NamedTuple

from archiver.agents.event import FIGURES
from archiver.agents.prompts import Prompts
from archiver.agents.rows import Kind, Parse, Speaker
from archiver.system.span import MAX_LINE_SIZE, lines, lines_backward

TITLE_SCAN_SIZE = 1 << 17
_TITLE_LENGTH = 120
_OPENING_LINES = 50
_BYTES_PER_TOKEN = 4
_SENT_TO_MODEL = {Kind.PROMPT, Kind.RESULT, Kind.NOTE, Kind.SUMMARY, Kind.PEER}


class Context(NamedTuple):
    """How full the model's context is. What is not known is None."""

    tokens: int | None
    model: str | None
    window: int | None = None


def context(parse: Parse, blocks_backward: Iterable[bytes], *, subagent: bool = False) -> Context:
    """Return the last reply's own count, plus an estimate of what was added after it."""
    added = 0
    compacted = False
    for line in lines_backward(blocks_backward, MAX_LINE_SIZE):
        for row in reversed(parse(line)):
            if row.subagent and not subagent:
                continue
            compacted = compacted or row.compaction is not None
            if usage := row.usage:
                # A count from before a compaction says nothing of the context after it.
                tokens = usage.context_size + round(added / _BYTES_PER_TOKEN)
                return Context(None if compacted else tokens, usage.model, usage.window)
            if row.speaker is Speaker.USER:
                sent = (entry for entry in row.entries if entry.kind in _SENT_TO_MODEL)
                added += sum(len(entry.text.encode()) for entry in sent)
    return Context(None, None)


def complete(
    given: Mapping[str, float | None], tokens: int | None, window: float | None
) -> dict[str, float | None]:
    """Return the four figures: the payload's where it has them, and derived ones elsewhere."""
    known = {name: value for name, value in given.items() if value is not None}
    found = dict.fromkeys(FIGURES) | {"token_count": tokens, "context_window_size": window} | known
    percent = usage_percent(found["token_count"], found["context_window_size"])
    return found | {"usage_percent": known.get("usage_percent", percent)}


def usage_percent(tokens: float | None, window: float | None) -> int | None:
    if not tokens or not window or tokens / window > 2**40:
        return None
    return math.floor(tokens / window * 100 + 0.5)  # halves go up, as in JavaScript


def opening_title(parse: Parse, blocks: Iterable[bytes], earlier: str | None = None) -> str | None:
    """Return the start of the first prompt, or where there is none, a title that a row has.

    An `earlier` title stays, unless it is a prompt that the user has since withdrawn.
    """
    prompts, unread, count = Prompts(parse), lines(blocks), _OPENING_LINES
    for line in unread:
        prompts.read(chain([line], islice(unread, count)))
        if earlier or prompts.live():
            break
        count *= 2
    if earlier and earlier not in [shortened(entry.text) for entry in prompts.withdrawn()]:
        return earlier
    title = next((entry.text for entry in prompts.live()), prompts.title)
    return shortened(title) if title else None


def shortened(text: str) -> str:
    """Cut between words, so that masking never meets half a secret."""
    line = text.strip().partition("\n")[0].strip()
    return line if len(line) <= _TITLE_LENGTH else line[:_TITLE_LENGTH].rpartition(" ")[0] + " …"
