"""One message whole, with as much of its neighbours as a model can take."""

from collections import deque
from collections.abc import Iterable

from archiver.agents.rows import Kind
from archiver.errors import ArchiverError, NotFound
from archiver.reading import messages
from archiver.reading.parts import Part, Subagent, Text

MAX_CONTEXT = 100
_ROOM_CHARS = 24_000
"""Claude Code gives its model 30,000 characters of a command's output."""
_LEAST_CHARS = 200
_SHORTEST_ID = 4


def around(typed: str, context: int, parts: Iterable[Part], files: Iterable[Text]) -> list[Part]:
    """Find a message by its id's start, or by its row's own id. `files` are tried last."""
    typed = typed.strip().removeprefix("#")
    if len(typed) < _SHORTEST_ID:
        raise ArchiverError(
            f"{typed!r} is too short for a message's id; `archiver search` gives it"
        )
    if not 0 <= context <= MAX_CONTEXT:
        raise ArchiverError(f"the context must be from 0 to {MAX_CONTEXT} messages")
    ids = (typed.lower(), messages.id_of(typed))
    found = _window(ids, context, parts) or _window(ids, 0, files)
    if not found:
        raise NotFound(f"this session has no message {typed!r}; `archiver search` gives the ids")

    _shorten_neighbours([text for part in found for text in _texts_in(part)], ids)
    return found


def _shorten_neighbours(texts: list[Text], ids: tuple[str, str]) -> None:
    """Share out the room that the message leaves, so that a short neighbour stays whole."""
    others = [text for text in texts if not text.message.startswith(ids)]
    wanted = (text for text in texts if text.message.startswith(ids))
    room = _ROOM_CHARS - sum(len(piece) for text in wanted for piece in text.pieces)
    for index, text in enumerate(sorted(others, key=lambda text: text.length or _ROOM_CHARS)):
        text.shorten(max(room // (len(others) - index), _LEAST_CHARS))
        room -= sum(map(len, text.pieces))


def _window(ids: tuple[str, str], context: int, parts: Iterable[Part]) -> list[Part]:
    """The client's notes and subagents' conversations are no neighbours."""
    before: deque[Part] = deque(maxlen=context)
    found: list[Part] = []
    for part in parts:
        if isinstance(part, Subagent):
            if not found and (inside := _window(ids, context, part.parts)):
                return [Subagent(part.name, inside)]
        elif any(text.message.startswith(ids) for text in _texts_in(part)):
            found.append(part)
        elif isinstance(part, Text) and part.entry.kind is Kind.NOTE:
            continue
        elif not found:
            before.append(part)
        elif context:
            found.append(part)
            context -= 1
        else:
            break
    return [*before, *found] if found else []


def _texts_in(part: Part) -> list[Text]:
    if isinstance(part, Subagent):
        return [text for inner in part.parts for text in _texts_in(inner)]
    return [part, *part.results] if isinstance(part, Text) else []
