"""The log: empty objects whose names are the rows of `archiver list`."""

import base64
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from archiver.agents.names import DEFAULT_AGENT
from archiver.format import keys
from archiver.format.snapshot import Snapshot

MAX_NAME_SIZE = 199
REWRITTEN, BACKDATED = "~rewritten", "~backdated"
_SEE_MANIFEST = "-"
_WORD = "[A-Za-z]{0,16}"
_NUMBER = "[0-9]{0,11}"
_KEY = re.compile(
    rf"{keys.ROOT}({keys.NAME})/log/[0-9]{{8}}/({keys.SNAPSHOT_ID})~({keys.NAME})"
    rf"~({_WORD})~({_WORD})~({_NUMBER})~({_NUMBER})~({_NUMBER})~({_NUMBER})~([0-9]{{1,11}})"
    rf"~([A-Za-z0-9_-]*)(?:~({keys.AGENT})?(?:~[^/]*)?)?"
)
_REWRITE = re.compile(rf"{keys.ROOT}{keys.NAME}/log/[0-9]{{8}}/[0-9TZ-]+~({keys.NAME}){REWRITTEN}")


class LogEntry(NamedTuple):
    """One snapshot's entry in the log."""

    key: str
    user: str
    session: str
    id: str
    snapshot: Snapshot
    complete: bool
    """False if the manifest has something that the name had no room or no right to hold."""
    rewrites: tuple[str, ...] = ()
    """The keys of the marks that say that its session's snapshots were written again."""


def rewrite_key(user: str, session: str, time_ns: int) -> str:
    moment = keys.snapshot_id(time_ns, "")
    return f"{start_of(user, moment)}~{session}{REWRITTEN}"


def backdated_key(user: str, time_ns: int) -> str:
    moment = keys.snapshot_id(time_ns, "")
    return f"{start_of(user, moment)}{BACKDATED}"


def is_backdated(snapshot_id: str) -> bool:
    """Tell whether readers may have stopped listing the part of the log that an entry is in."""
    return snapshot_id < keys.snapshot_id(time.time_ns() - keys.DAY_NS, "")


def start_of(user: str, moment: str) -> str:
    """Return what sorts before the keys of a day, or of a time that is spelt as in an id."""
    return f"{keys.log_prefix(user)}{moment[:8]}/{moment}"


def session_of(key: str) -> str | None:
    """Return whose entry, or whose mark of a rewrite, a key is."""
    if mark := _REWRITE.fullmatch(key):
        return mark[1]
    match = _KEY.fullmatch(key)
    return match[3] if match and keys.has_real_date(match[2]) else None


def entries(found: Iterable[str]) -> list[LogEntry]:
    """Return the entries among one user's keys."""
    parsed = []
    rewrites: dict[str, tuple[str, ...]] = {}
    for key in found:
        if entry := parse(key):
            parsed.append(entry)
        elif mark := _REWRITE.fullmatch(key):
            rewrites[mark[1]] = tuple(sorted((*rewrites.get(mark[1], ()), key)))
    if not rewrites:
        return parsed
    return [entry._replace(rewrites=rewrites.get(entry.session, ())) for entry in parsed]


def key_of(snapshot: Snapshot, *, with_project: bool = True) -> str:
    user, session = snapshot.names_in_keys
    fields = [snapshot.id, session]
    for pattern, value in (
        (_WORD, snapshot.event),
        (_WORD, snapshot.trigger),
        (_NUMBER, snapshot.token_count),
        (_NUMBER, snapshot.context_window_size),
        (_NUMBER, snapshot.usage_percent),
        (_NUMBER, snapshot.auto_compact_threshold),
        (_NUMBER, snapshot.size),
    ):
        fields.append(str(value) if value is not None and re.fullmatch(pattern, str(value)) else "")
    folder, name = f"{keys.log_prefix(user)}{snapshot.id[:8]}/", "~".join(fields) + "~"
    project = base64.urlsafe_b64encode((snapshot.project or "").encode()).decode().rstrip("=")
    is_named = snapshot.agent != DEFAULT_AGENT and re.fullmatch(keys.AGENT, snapshot.agent)
    agent = f"~{snapshot.agent}" if is_named else ""
    if with_project and len(name + project + agent) <= MAX_NAME_SIZE:
        entry = parse(folder + name + project + agent)
        if entry and entry.snapshot == snapshot:
            return entry.key
    return folder + name + _SEE_MANIFEST + agent


def parse(key: str) -> LogEntry | None:
    """Return what a key says; None if it is not a log entry's."""
    match = _KEY.fullmatch(key)
    if not match or not keys.has_real_date(match[2]):
        return None
    user, snapshot_id, session, event, trigger, *figures, size, encoded, agent = match.groups()
    tokens, window, percent, threshold = (int(figure) if figure else None for figure in figures)
    try:
        project, complete = base64.urlsafe_b64decode(encoded + "==").decode(), True
    except ValueError:  # as _SEE_MANIFEST is, on purpose
        project, complete = "", False
    snapshot = Snapshot(
        ref=f"{user}/{session}@{snapshot_id}",
        user=user,
        project=project or None,
        created=keys.timestamp(snapshot_id),
        event=event or None,
        size=int(size),
        session_id=session,
        trigger=trigger or None,
        token_count=tokens,
        context_window_size=window,
        usage_percent=percent,
        auto_compact_threshold=threshold,
        agent=agent or DEFAULT_AGENT,
    )
    return LogEntry(key, user, session, snapshot_id, snapshot, complete)
