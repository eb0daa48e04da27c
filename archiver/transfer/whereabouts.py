"""Which folders a session has been in, as of each of its snapshots.

The rows say most of it. Manifests add what rows cannot show: the folders that hooks ran in, and
those of the session that a fork was made from.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

import msgspec

from archiver.agents import activity
from archiver.agents.contract import Agent
from archiver.agents.trail import Summary, Trail
from archiver.errors import Damaged
from archiver.format import keys
from archiver.format.manifest import Folders, Manifest, Segment
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents
from archiver.state import home, store
from archiver.system import disk
from archiver.system.span import Span, lines

_CACHE = ("cache", "trails-1")
_MOST_FORKS_FOLLOWED = 20


class Whereabouts:
    """Reads one stored session's folders. What each segment says is cached by its content."""

    def __init__(self, stored: StoredSession) -> None:
        self._stored = stored
        self._cached: dict[str, Trail] | None = None
        self._used: dict[str, Trail] = {}
        self._by_snapshot: dict[str, Folders] | None = None

    def through(self, snapshot_id: str) -> Folders:
        """Return the folders of a snapshot and all before it, whose rows it may summarise."""
        found = Folders()
        for earlier_id, folders in self._each_snapshot().items():
            if earlier_id <= snapshot_id:
                found |= folders
        return found

    def of(self, manifest: Manifest) -> Folders:
        """Like `through`, but raise if this snapshot's own rows cannot be read."""
        return self.through(manifest.id) | self._read(manifest, is_first=False)

    def ever(self) -> Folders:
        return self.through(keys.AFTER_ANY_ID)

    def trail_after(self, agent: Agent, segments: list[Segment]) -> Trail:
        """Follow the rows of a file's first segments."""
        if self._cached is None:
            self._cached = self._load()
        trail, name = Trail(), ""
        for run in _runs_of_whole_lines(segments):
            name = keys.short_hash(name, *(segment.digest for segment in run), length=32)
            if name not in self._cached:
                self._cached[name] = trail.continued(agent.rows, lines(map(self._stored.read, run)))
            trail = self._used[name] = self._cached[name]
        return trail

    def _each_snapshot(self) -> dict[str, Folders]:
        if self._by_snapshot is None:
            found: dict[str, Folders] = {}
            for manifest in self._stored.sound_manifests():
                try:
                    found[manifest.id] = self._read(manifest, is_first=not found)
                except Damaged:  # its rows cannot be sent either
                    found[manifest.id] = recorded(manifest)
            self._by_snapshot = found
            self._save()
        return self._by_snapshot

    def _read(self, manifest: Manifest, *, is_first: bool) -> Folders:
        agent = agents.named(manifest.agent)
        trail = self.trail_after(agent, manifest.transcript.segments)
        found = recorded(manifest) | folders_of(trail, is_beginning=is_first)
        if is_first and manifest.folders is None and self._stored.archive.is_local:
            found |= inherited(agent, trail.opening_summary, manifest.session_id)
        for file in manifest.files[1:]:
            if file.path.endswith(".jsonl"):
                found |= Folders(visited=frozenset(self.trail_after(agent, file.segments).visited))
        return found | _named_by_its_place(agent, manifest, found) if is_first else found

    def _load(self) -> dict[str, Trail]:
        try:
            return msgspec.convert(home.load(*_CACHE, self._stored.name), dict[str, Trail])
        except msgspec.ValidationError:
            return {}

    def _save(self) -> None:
        if self._stored.archive.is_local and self._used and self._used != self._load():
            with suppress(OSError):  # a full disk costs only the cache
                record = msgspec.to_builtins(self._used)
                home.save(record, *_CACHE, self._stored.name, durable=False)


def forget(session: str) -> None:
    disk.remove(home.path(*_CACHE, session))


def folders_of(trail: Trail, *, is_beginning: bool) -> Folders:
    """Only a session's first file shows where it began: the client may later drop its start."""
    began = {trail.first} if is_beginning and trail.first else set()
    return Folders(frozenset(trail.prompted_in | began), frozenset(trail.visited))


def inherited(agent: Agent, summary: Summary | None, own_id: str) -> Folders:
    """Return the folders of the conversation that a fork's opening summary stands for."""
    found = Folders()
    for _ in range(_MOST_FORKS_FOLLOWED):
        if not summary or summary.session_id == own_id:
            break
        own_id, parent = summary.session_id, _trail_before(agent, summary)
        found |= folders_of(parent, is_beginning=True)
        stored = store.session_named(summary.session_id)
        forked_at = keys.snapshot_id(activity.time_ns(summary.timestamp), "~")
        for manifest in stored.sound_manifests():
            if manifest.id <= forked_at:
                with suppress(Damaged):
                    trail = Whereabouts(stored).trail_after(agent, manifest.transcript.segments)
                    found |= folders_of(trail, is_beginning=False)
                found |= recorded(manifest)
        summary = parent.opening_summary
    return found


def _trail_before(agent: Agent, summary: Summary) -> Trail:
    def is_earlier(line: bytes) -> bool:
        is_mentioned = summary.uuid and summary.uuid.encode() in line
        return not (is_mentioned and any(row.id == summary.uuid for row in agent.rows(line)))

    if path := agent.hook.find("", summary.session_id):
        with suppress(OSError), open(disk.open_regular(path), "rb") as file:
            every_line = lines(Span.whole(file.fileno()).blocks())
            return Trail().continued(agent.rows, takewhile(is_earlier, every_line))
    return Trail()


def _named_by_its_place(agent: Agent, manifest: Manifest, found: Folders) -> Folders:
    """A client may file a session under where it began, which outlives its first rows."""
    path = manifest.transcript_path or ""
    return Folders(projects=frozenset(f for f in found.visited if agent.is_filed_under(path, f)))


def recorded(manifest: Manifest) -> Folders:
    """Return the folders that a manifest names."""
    own = Folders(_known([manifest.project]), _known([manifest.cwd]))
    return own | (manifest.folders or Folders())


def _known(folders: Iterable[str | None]) -> frozenset[str]:
    return frozenset(filter(None, folders))


def _runs_of_whole_lines(segments: list[Segment]) -> Iterator[list[Segment]]:
    """Keep together the segments that one very long row was cut into."""
    run: list[Segment] = []
    for segment in segments:
        run.append(segment)
        if keys.holds_whole_rows(segment.key):
            yield run
            run = []
    if run:
        yield run
