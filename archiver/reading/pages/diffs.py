"""An edit as the lines of a diff."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from archiver.agents.rows import Edit

_MOST_PAIRS_COMPARED = 250_000  # matching takes quadratic time


def stretches(edit: Edit) -> Iterator[tuple[str, list[str]]]:
    """Yield every line of an edit, in runs that are `same`, `removed` or `added`."""
    before, after = _lines(edit.before), _lines(edit.after)
    steps = [("replace", 0, len(before), 0, len(after))]
    if len(before) * len(after) <= _MOST_PAIRS_COMPARED:
        steps = list(SequenceMatcher(None, before, after, autojunk=False).get_opcodes())
    for step, old_start, old_end, new_start, new_end in steps:
        old, new = before[old_start:old_end], after[new_start:new_end]
        if step == "equal":
            yield "same", old
            continue
        if old:
            yield "removed", old
        if new:
            yield "added", new


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
