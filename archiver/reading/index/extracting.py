"""The one pass over a session that search, `sessions` and `stats` are all answered from."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from archiver.agents import figures
from archiver.agents.activity import time_ns
from archiver.agents.names import is_subagent
from archiver.agents.rows import Entry, Kind
from archiver.errors import ArchiverError, Damaged
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest
from archiver.reading import history, messages, room
from archiver.reading.history import Bookmark, History
from archiver.reading.index.blocks import TITLE, Packed, Packer, Passage
from archiver.reading.index.records import FileProgress, Overview, Progress, SnapshotFigures
from archiver.reading.session import Session, loaded_ahead
from archiver.reading.tallying import Tally


class IndexJob(NamedTuple):
    """A session that the index lacks some of. `progress` and `tally` are empty for a new one."""

    number: int
    user: str
    name: str
    newest_id: str
    size: int
    """About how many bytes are to be read."""
    progress: bytes = b""
    tally: bytes = b""


class Finished(NamedTuple):
    """The end of a job. `errors` are what could not be read of it."""

    errors: list[ArchiverError]
    overview: bytes | None = None
    progress: bytes = b""
    tally: bytes = b""


def extract(archive: Archive, jobs: list[IndexJob]) -> Iterator[tuple[int, Packed | Finished]]:
    """Yield each session's new blocks and then its end, under its number."""

    def load(job: IndexJob) -> Session:
        session = Session.of([archive.session(job.user, job.name)]).through(job.newest_id)
        if not session.locations:
            raise Damaged(f"{job.name} has no manifest")
        return session

    loaded = loaded_ahead(archive, load, jobs, lambda job: 0 if job.progress else job.size)
    for job, session in zip(jobs, loaded, strict=True):
        errors: list[ArchiverError] = []
        try:
            if not isinstance(session, Session):
                raise session
            session.on_damage = errors.append
            extraction = _Extraction(session, job)
            for packed in extraction.blocks():
                yield job.number, packed
            records = extraction.overview(), extraction.progress, extraction.tally
            yield job.number, Finished(errors, *map(msgspec.msgpack.encode, records))
        except (Damaged, KeyNeeded) as error:
            yield job.number, Finished([error, *errors])


class _Extraction:
    """Reads one session on from where the index has got to."""

    def __init__(self, session: Session, job: IndexJob) -> None:
        self._session, self._packer = session, Packer()
        self.progress, self.tally = Progress(), Tally()
        if job.progress:
            self.progress = msgspec.msgpack.decode(job.progress, type=Progress)
            self.tally = msgspec.msgpack.decode(job.tally, type=Tally)
        self._after = max(self.progress.snapshot_ids, default="")

    def blocks(self) -> Iterator[Packed]:
        for passage, text in self._passages():
            if packed := self._packer.add(passage, text):
                yield packed
        yield from self._packer.rest()
        self.progress.snapshot_ids = [manifest.id for _, manifest in self._session.snapshots]

    def _passages(self) -> Iterator[tuple[Passage, str]]:
        session = self._session
        for path in [None, *session.sidecar_paths]:
            known = self.progress.files.setdefault(path or "", FileProgress())
            new = [(each, file) for each, file in session.files_at(path) if each.id > self._after]
            if all(_digests(file) == known.digests for _, file in new):
                continue
            if not path or is_subagent(path):
                yield from self._conversation(path, known)
            elif messages.is_text_file(path):
                yield from self._text_file(path, new, known.digests)
            last = new[-1][1]
            known.digests, known.size = _digests(last), history.whole_lines_size(last)
        yield from self._title()

    def _conversation(self, path: str | None, known: FileProgress) -> Iterator[tuple[Passage, str]]:
        session, tally, progress = self._session, self.tally, self.progress
        lines = History(session, path, Bookmark(self._after, known.size, known.seen))
        for message in messages.messages(session, lines, path, known.cursor):
            is_main = not (path or message.row.subagent)
            moment = tally.add(session, message, is_main=is_main)
            position = None if path else len(tally.compactions)
            for entry in message.entries:
                if entry.image:
                    continue
                if not progress.first_prompt and entry.kind is Kind.PROMPT:
                    progress.first_prompt = figures.shortened(entry.text)
                progress.first_message = progress.first_message or message.id
                files = [edit.path for edit in entry.edits] if entry.edits else None
                where = message.snapshot_id, position, path, entry.tool, files
                yield Passage(message.id, entry.kind, moment, *where), _searchable(entry)
        known.seen = bytes(lines.seen)

    def _text_file(
        self, path: str, new: list[tuple[Manifest, File]], done: str
    ) -> Iterator[tuple[Passage, str]]:
        message = messages.id_of_file(self._session, path)
        for manifest, file in new:
            segments = [segment for segment in file.segments if segment.digest[:16] not in done]
            done += " " + _digests(file)
            moment = self.tally.last_ns or time_ns(manifest.created)
            for text in messages.text_pieces(self._session, segments):
                yield Passage(message, Kind.RESULT, moment, manifest.id, sidecar=path), text

    def _title(self) -> Iterator[tuple[Passage, str]]:
        """A title that only repeats the first prompt is not indexed again."""
        manifest, progress = self._session.newest.manifest, self.progress
        if manifest.title and manifest.title not in (progress.title, progress.first_prompt):
            moment = self.tally.first_ns or time_ns(manifest.created)
            yield Passage(progress.first_message, TITLE, moment, manifest.id), manifest.title
        progress.title = manifest.title

    def overview(self) -> Overview:
        session, tally = self._session, self.tally
        manifest, cursor = session.newest.manifest, self.progress.files[""].cursor
        rewound = cursor.rewound()
        return Overview(
            session_id=manifest.session_id,
            user=manifest.user,
            agent=manifest.agent,
            project=manifest.project,
            title=manifest.title or self.progress.first_prompt or None,
            git_branch=cursor.git_branch,
            first_ns=tally.first_ns,
            last_ns=tally.last_ns,
            prompts=sum(message not in rewound for message in tally.prompts),
            compactions=tally.compactions,
            rewound=rewound,
            snapshots=[
                SnapshotFigures(m.id, m.trigger, m.usage_percent) for _, m in session.snapshots
            ],
            bytes_saved=manifest.size,
            bytes_stored=_bytes_stored(session),
        )


def _searchable(entry: Entry) -> str:
    if entry.kind is Kind.CALL and entry.tool and not entry.continued:
        return f"{entry.tool} {entry.text}"
    return entry.text


def _digests(file: File) -> str:
    return " ".join(digest[:16] for digest in file.digests)


def _bytes_stored(session: Session) -> int:
    sizes = session.manifest_sizes
    read = {
        each.id: (each, sizes[each.id])
        for _, each in session.snapshots
        if each.id in sizes and len(session.locations[each.id].keys) == 1
    }
    unread = [
        key
        for each, location in session.locations.items()
        if each not in read
        for key in location.keys
    ]
    return room.of_session(session.newest.stored, unread, read.values()).size
