"""Naming a session after its file. Two files with one name need not be one session."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from archiver.agents import names
from archiver.agents.rows import Parse
from archiver.capture import files
from archiver.errors import Damaged
from archiver.format import keys
from archiver.plugin_host import agents
from archiver.state import sessions, store
from archiver.state.decisions import Decisions
from archiver.system.span import MAX_LINE_SIZE, lines

_LINES_READ = 200


class Identity(NamedTuple):
    """What the start of a transcript says of which session it is."""

    session_id: str
    first_row: str
    """The first row's id, or where rows have none, a hash of the first line."""


def session_id_for(agent: str, name: str, path: str) -> str:
    """Return a file's name, with a suffix if another session has that name."""
    if names.is_uuid(name):  # the client never gives two sessions one UUID
        return name
    parse = agents.named(agent).rows
    with files.opened(path) as (span, _):
        own = _identity(parse, span.first(MAX_LINE_SIZE).blocks())
    for candidate in (name, f"{name}-{keys.short_hash(*own)}"):
        if _claim(keys.name_of(candidate), own, path):
            break
    return candidate


def _claim(session: str, own: Identity, path: str) -> bool:
    with sessions.lock(session):
        decisions = Decisions(session)
        owner = Identity(*decisions.identity) if decisions.identity else _stored_identity(session)
        if not owner:
            decisions.mark_identity(list(own))
            return True
        # The client may drop the first rows of its own file.
        is_same_file = sessions.SessionState(session).transcript_path == path
        return owner == own or (is_same_file and owner.session_id in ("", own.session_id))


def _stored_identity(session: str) -> Identity | None:
    stored = store.session_named(session)
    for manifest in stored.sound_manifests():
        try:
            return _identity(
                agents.named(manifest.agent).rows, map(stored.read, manifest.transcript.segments)
            )
        except Damaged:
            continue
    return None


def _identity(parse: Parse, blocks: Iterable[bytes]) -> Identity:
    session_id = first_line = ""
    for line in islice(lines(blocks), _LINES_READ):
        first_line = first_line or keys.digest([line.strip()])
        for row in parse(line):
            session_id = session_id or row.session_id or ""
            if row.id:
                return Identity(session_id, row.id)
    return Identity(session_id, first_line)
