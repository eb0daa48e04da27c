"""What a session's files looked like when they were last saved. It spares reading them again."""

import os

from archiver.format import keys
from archiver.state import home
from archiver.system import disk, native

FOLDER = ("state", "files")


class Stamp(tuple[int, int, int]):
    """What changes whenever a file does. `namedtuple` is too slow for the hook to import."""

    @classmethod
    def of(cls, file: str | int) -> Stamp:
        return cls(native.size_and_times(file))

    @property
    def size(self) -> int:
        return self[0]

    @property
    def mtime_ns(self) -> int:
        return self[1]

    @property
    def ctime_ns(self) -> int:
        return self[2]


class SessionState:
    """One session's record. It is only a cache: without it, the files are read again."""

    def __init__(self, session: str) -> None:
        """Load the record of the session with this name in keys."""
        record = home.load(*FOLDER, session)
        self.session = session
        self.user = home.field(record, "user", "")
        # The id that the next snapshot must sort after, whether or not the store still has it.
        self.newest = home.field(record, "newest", "")
        self.transcript_path = home.field(record, "transcript_path", "")
        # By path in the manifest, the transcript first.
        self.stamps = _stamps(record.get("stamps"))
        # When the transcript was last read, on the clock that never steps back.
        self.read_at = home.field(record, "read_at", 0)
        # Which of the environment's secrets the stored rows have been searched for, as a hash.
        self.searched_for = home.field(record, "searched_for", "")
        self.is_checkpoint = home.field(record, "is_checkpoint", False)
        # True while the store has checkpoints that a later snapshot holds.
        self.has_leftovers = home.field(record, "has_leftovers", False)
        self.is_pruned = home.field(record, "is_pruned", False)

    def save(self) -> None:
        home.save(vars(self), *FOLDER, self.session, durable=False)

    @property
    def transcript_stamp(self) -> Stamp | None:
        return next(iter(self.stamps.values()), None)

    def store_path(self, key: str) -> str:
        return home.path("store", keys.session_prefix(keys.name_of(self.user), self.session), key)

    def is_in_store(self) -> bool:
        return os.path.exists(self.store_path(keys.manifest_key(self.newest)))

    def has_stamps(self, stamps: dict[str, Stamp]) -> bool:
        """Tell whether these files are as they were when last saved or restored."""
        # A pruned session has no content to compare with, and a chmod must not bring it back.
        compared = 2 if self.is_pruned else 3
        return all(
            self.stamps.get(path, ())[:compared] == stamp[:compared]
            for path, stamp in stamps.items()
        )


def _stamps(stored: object) -> dict[str, Stamp]:
    if not isinstance(stored, dict):
        return {}
    try:
        return {
            path: Stamp((int(size), int(mtime_ns), int(ctime_ns)))
            for path, (size, mtime_ns, ctime_ns) in stored.items()
        }
    except TypeError, ValueError:
        return {}


def lock_name(session: str) -> str:
    """Sessions share 256 lock files."""
    return "session-" + keys.short_hash(session, length=2)


def lock(session: str) -> disk.Lock:
    """Guard a session's state and its part of the store."""
    return home.lock(lock_name(session))
