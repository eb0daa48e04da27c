"""Counting each session's compactions, tokens and bytes, once for each state that it is in."""

import sys
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from archiver.agents import figures
from archiver.agents.names import is_subagent
from archiver.errors import Damaged
from archiver.format import checkpoints, keys
from archiver.format.archive import StoredSession
from archiver.format.encryption import KeyNeeded
from archiver.format.snapshot import Snapshot
from archiver.reading import history, listing, room
from archiver.reading.archives import Reader
from archiver.reading.history import History
from archiver.reading.listing import Filters, Listed
from archiver.reading.session import Session
from archiver.state import home
from archiver.system import progress
from archiver.system.threads import CPU_WORKERS, in_order

CACHE = ("cache", "stats-2.json")


class Compaction(msgspec.Struct, array_like=True):
    time: str
    trigger: str | None
    tokens: int | None
    percent: float | None


class Tally(msgspec.Struct, array_like=True):
    """What one session adds up to. It holds no text, and is cached until the session changes."""

    compactions: list[Compaction]
    tokens_by_day: dict[str, tuple[int, int]]
    """Read and written by the model, subagents included."""
    snapshots: int
    bytes_saved: int
    """The size of the session's files, as its newest snapshot has them."""
    bytes_stored: int


def tallies(reader: Reader, filters: Filters) -> list[tuple[Snapshot, Tally]]:
    logs = reader.each(lambda archive: listing.whole_log(archive, filters.user_name))
    reader.require_an_answer(any(logs))
    groups = listing.by_session(logs)
    if filters:
        groups = [list(listing.completed(group)) for group in groups]
        groups = [group for group in groups if any(filters.match(i.entry.snapshot) for i in group)]
    cache = home.load(*CACHE)
    names = [
        keys.short_hash(*sorted((i.archive.name, i.entry.key) for i in group), length=32)
        for group in groups
    ]

    def tally(job: tuple[str, list[Listed]]) -> Tally | Exception:
        try:
            return msgspec.convert(cache.get(job[0]), Tally)
        except msgspec.ValidationError:
            folders: list[StoredSession] = list(dict.fromkeys(item.folder for item in job[1]))
        try:
            return _tally(Session.of(folders, reader.warn_of))
        except (Damaged, KeyNeeded) as error:
            return error

    found, fresh, failures = [], {}, []
    jobs = list(zip(names, groups, strict=True))
    remote = not all(archive.is_local for archive in reader.archives)
    results = (
        in_order(tally, jobs, CPU_WORKERS, lambda job: 2 * job[1][-1].entry.snapshot.size)
        if remote
        else map(tally, jobs)
    )
    with progress.bar("counting", len(jobs), " sessions") as advance:
        for (name, group), result in zip(jobs, results, strict=True):
            if isinstance(result, Tally):
                found.append((group[0], result))
                fresh[name] = msgspec.to_builtins(result)
            else:
                failures.append(result)
            advance(1)
    if failures and not found:
        raise failures[0]
    for failure in failures[:5]:
        reader.warn_of(failure)
    if fresh.keys() - cache.keys():
        with suppress(OSError):  # a full disk costs only the cache
            home.save(cache | fresh if filters else fresh, *CACHE, durable=False)
    described = listing.completed(item for item, _ in found)
    return [(item.entry.snapshot, tally) for item, (_, tally) in zip(described, found, strict=True)]


def _tally(session: Session) -> Tally:
    manifests = [version.manifest for version in session.versions]
    windows = {
        m.id: m.context_window_size for m in manifests if m.context_window_size and not m.agent_id
    }
    fallback = manifests[-1].created
    compactions = []
    replies: dict[int, tuple[str, int, int]] = {}  # a streamed reply repeats its usage on each row
    for path in [None, *filter(is_subagent, session.sidecar_paths)]:
        for line in History(session, path):
            for row in line.rows:
                if not path and row.compaction and history.is_compaction(row):
                    trigger, tokens = row.compaction.trigger, row.compaction.tokens
                    tokens = tokens if tokens and 0 < tokens < 2**53 else None
                    earlier = [size for i, size in windows.items() if i < line.snapshot_id]
                    window = earlier[-1] if earlier else next(iter(windows.values()), None)
                    time = valid_time(row.time) or fallback
                    compactions.append(
                        Compaction(time, trigger, tokens, figures.usage_percent(tokens, window))
                    )
                elif usage := row.usage:
                    day = sys.intern((row.time or fallback)[:10])
                    replies[hash(usage.request_id or row.id or line.data)] = (
                        day,
                        usage.read,
                        usage.written,
                    )
    by_day: dict[str, tuple[int, int]] = {}
    for day, read, written in replies.values():
        before = by_day.get(day, (0, 0))
        by_day[day] = before[0] + read, before[1] + written
    by_place: dict[StoredSession, list[str]] = {}
    held_here = {checkpoints.run_of(m.id) for f, m in session.versions if f.archive.is_local}
    for snapshot_id, (stored, manifest_keys) in session.copies.items():
        if stored.archive.is_local or checkpoints.run_of(snapshot_id) not in held_here:
            by_place.setdefault(stored, []).extend(manifest_keys)
    size = sum(room.of_session(*place).size for place in by_place.items())
    return Tally(compactions, by_day, len(manifests), session.newest.manifest.size, size)


def valid_time(timestamp: str | None) -> str | None:
    try:
        return datetime.fromisoformat(timestamp or "").astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        return None
