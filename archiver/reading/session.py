"""One session, with its snapshots gathered from every archive that has any."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from archiver.agents.contract import Agent
from archiver.errors import ArchiverError, Damaged
from archiver.format import checkpoints
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents
from archiver.reading.divergence import Choice, choose, describe
from archiver.system.threads import CPU_WORKERS, NETWORK_WORKERS, in_order

if TYPE_CHECKING:
    from archiver.transfer.masking.masker import Masker


_MOST_PRELOADED = 4 << 20

type OnDamage = Callable[[ArchiverError], object]


def fail(error: ArchiverError) -> None:
    raise error


class Location(NamedTuple):
    """Where one snapshot's manifest is, under a key for each set of recipients."""

    stored: StoredSession
    keys: list[str]


class StoredSnapshot(NamedTuple):
    """A manifest, and the stored session that has its segments."""

    stored: StoredSession
    manifest: Manifest

    def read(self, file: File) -> Iterator[bytes]:
        return read_ahead((self.stored, segment) for segment in file.segments)


def read_ahead(segments: Iterable[tuple[StoredSession, Segment]]) -> Iterator[bytes]:
    return in_order(lambda it: it[0].read(it[1]), segments, CPU_WORKERS, lambda it: 2 * it[1].size)


class _Segments:
    """A session's segments, each from where it is nearest and newest. An older copy may expire."""

    def __init__(self, snapshots: list[StoredSnapshot]) -> None:
        self._best: dict[str, tuple[StoredSession, Segment]] = {}
        self._preloaded: dict[str, bytes] = {}
        for stored, manifest in sorted(snapshots, key=lambda each: each.stored.archive.is_local):
            self._best |= {segment.digest: (stored, segment) for segment in manifest.segments}

    def preload(self) -> None:
        size = sum(segment.size for _, segment in self._best.values())
        if self._preloaded or size > _MOST_PRELOADED:
            return
        for digest, (stored, segment) in self._best.items():
            with suppress(Damaged):  # reading it meets this again
                self._preloaded[digest] = stored.read(segment)

    def read(self, segment: Segment) -> bytes:
        stored, nearest = self._best[segment.digest]
        return self._preloaded.get(segment.digest) or stored.read(nearest)

    def read_all(self, segments: Iterable[Segment]) -> Iterator[bytes]:
        if self._preloaded:
            return map(self.read, segments)
        return read_ahead(self._best[segment.digest] for segment in segments)


class Session:
    """A session's snapshots. Two machines may each have saved their own copy of it."""

    def __init__(
        self, user: str, name: str, locations: dict[str, Location], on_damage: OnDamage = fail
    ) -> None:
        """`on_damage` hears of what is lost from the snapshots before the last."""
        self.user = user
        self.name = name
        self.locations = dict(sorted(locations.items()))
        self.on_damage = on_damage
        self._chosen_id: str | None = None
        self._is_named = False
        self.secrets_found = 0
        self.manifest_sizes: dict[str, int] = {}
        """By snapshot id, the sizes of the manifests that have been read."""
        self._mask: Callable[[Segment], bytes] | None = None

    @classmethod
    def of(cls, stored_sessions: list[StoredSession], on_damage: OnDamage = fail) -> Session:
        """Gather a session from its folders, preferring the earlier ones' copies."""
        locations = {
            snapshot_id: Location(stored, manifest_keys)
            for stored in reversed(stored_sessions)
            for snapshot_id, manifest_keys in stored.manifests().items()
        }
        first = stored_sessions[0]
        if not locations:
            raise Damaged(f"{first.prefix} in {first.archive.name} has no manifest")
        return cls(first.user, first.name, locations, on_damage)

    @property
    def ref(self) -> str:
        return f"{self.user}/{self.name}"

    def through(self, snapshot_id: str, *, exactly: bool = False) -> Session:
        """Return the session as it stood at one of its snapshots."""
        locations = {i: location for i, location in self.locations.items() if i <= snapshot_id}
        session = Session(self.user, self.name, locations, self.on_damage)
        session._chosen_id = max(locations, default=None)
        session._is_named = exactly
        return session

    @cached_property
    def newest(self) -> StoredSnapshot:
        """The snapshot that was named, or else the one with the most recent conversation."""
        last = self._read[max(self.locations)]
        if not isinstance(last, StoredSnapshot):
            raise last
        return last if self._chosen_id else StoredSnapshot(*self._choice.preferred)

    @cached_property
    def agent(self) -> Agent:
        return agents.named(self.newest.manifest.agent)

    @cached_property
    def described(self) -> Manifest:
        """The newest manifest, for its title and project. It is masked if the session is."""
        return self.newest.manifest

    @property
    def divergence(self) -> str | None:
        """What to tell the user if another machine's copy differs from the one that is given."""
        if self._chosen_id or not self.newest:
            return None
        return describe(self.ref, self._choice)

    @cached_property
    def snapshots(self) -> list[StoredSnapshot]:
        """Every snapshot that can be read, oldest first."""
        snapshots = [self.newest]
        for snapshot in self._read.values():
            if not isinstance(snapshot, StoredSnapshot):
                self.on_damage(snapshot)
            elif snapshot.manifest is not self.newest.manifest:
                snapshots.append(snapshot)
        return sorted(snapshots, key=lambda snapshot: snapshot.manifest.id)

    @cached_property
    def _choice(self) -> Choice:
        return choose([v for v in self._read.values() if isinstance(v, StoredSnapshot)])

    @cached_property
    def _read(self) -> dict[str, StoredSnapshot | ArchiverError]:
        shared: dict[Segment, Segment] = {}  # each manifest repeats most of the one before

        def read(snapshot_id: str) -> StoredSnapshot | ArchiverError:
            location = self.locations[snapshot_id]
            try:
                manifest = self._manifest(snapshot_id)
            except (Damaged, KeyNeeded) as error:
                return error
            for file in manifest.files:
                file.segments[:] = [shared.setdefault(each, each) for each in file.segments]
            return StoredSnapshot(location.stored, manifest)

        wanted = checkpoints.unheld(self.locations)
        local = all(self.locations[each].stored.archive.is_local for each in wanted)
        found = map(read, wanted) if local else in_order(read, wanted, NETWORK_WORKERS)
        return dict(zip(wanted, found, strict=True))

    def _manifest(self, snapshot_id: str) -> Manifest:
        stored, manifest_keys = self.locations[snapshot_id]
        try:
            manifest, self.manifest_sizes[snapshot_id] = stored.read_any_with_size(manifest_keys)
            return manifest
        except Damaged:  # a checkpoint may have been replaced since it was listed
            is_gone = not self._is_named and snapshot_id not in stored.manifests()
            if is_gone and (holder := stored.holder_of(snapshot_id)):
                return holder
            raise

    def files_at(self, path: str | None) -> list[tuple[Manifest, File]]:
        """Return a sidecar, or with no path the transcript, as each snapshot has it."""
        return self._files.get(path, [])

    @cached_property
    def _files(self) -> dict[str | None, list[tuple[Manifest, File]]]:
        found: dict[str | None, list[tuple[Manifest, File]]] = {}
        for _, manifest in self.snapshots:
            for index, file in enumerate(manifest.files):
                found.setdefault(file.path if index else None, []).append((manifest, file))
        return found

    @cached_property
    def sidecar_paths(self) -> list[str]:
        return sorted(filter(None, self._files))

    @cached_property
    def _segments(self) -> _Segments:
        return _Segments(self.snapshots)

    def read(self, segments: Iterable[Segment]) -> Iterator[bytes]:
        if self._mask:
            return map(self._mask, segments)
        return self._segments.read_all(segments)

    def preload(self) -> None:
        """Fetch a small session now, so that one thread can wait for it while another parses."""
        if all(isinstance(each, StoredSnapshot) for each in self._read.values()):
            self._segments.preload()

    def mask(self, rules: Masker) -> Callable[[str], str]:
        """From now on, give the session masked. Return what masks a text taken from it."""
        from archiver.transfer.masking.session import SessionMasker, pieces

        self.preload()  # each segment is read to learn from, and again to mask
        # A masker that referred to the session would keep it in memory until a full collection.
        masker = SessionMasker(rules, self.name, self._segments.read)
        masker.learn(snapshot.manifest for snapshot in self.snapshots)
        by_content = {piece.segment.digest: piece for piece in masker.pieces.values()}
        self._mask = lambda segment: masker.mask(by_content[segment.digest]).content
        self.described = masker.mask_manifest(self.newest.manifest)
        newest = (piece for file in self.newest.manifest.files for piece in pieces(file))
        found = (masker.findings.get(piece.identity) for piece in newest)
        self.secrets_found = sum(len(findings.secrets) for findings in found if findings)
        return masker.mask_text


def loaded_ahead[Job](
    archive: Archive, load: Callable[[Job], Session], jobs: list[Job], size: Callable[[Job], int]
) -> Iterator[Session | Damaged | KeyNeeded]:
    """Yield each job's session, or why it has none. Small ones are fetched ahead of their turn.

    `size` is how much of a session will be read, or 0 if that is only its end.
    """

    def attempt(job: Job) -> Session | Damaged | KeyNeeded:
        try:
            session = load(job)
            if size(job) and not archive.is_folder:
                session.preload()
        except (Damaged, KeyNeeded) as error:
            return error
        return session

    if archive.is_folder:
        return map(attempt, jobs)
    return in_order(attempt, jobs, NETWORK_WORKERS, lambda job: min(size(job), _MOST_PRELOADED))
