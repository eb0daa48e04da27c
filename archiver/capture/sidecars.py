"""A session's other files. One that cannot be saved is named, and costs nothing but itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from archiver.agents import names
from archiver.agents.contract import Agent, LiveSession
from archiver.capture import files
from archiver.capture.files import Baseline, Content, FileWriter
from archiver.errors import ArchiverError, describe
from archiver.format import cutting, manifest
from archiver.format.manifest import File
from archiver.state.sessions import SessionState, Stamp

_MANIFEST_BYTES_PER_SEGMENT = 160  # with room for an encrypted copy's longer keys


def are_as_saved(
    agent: Agent, transcript: str, session_id: str, state: SessionState, listings: dict[str, Any]
) -> bool:
    """Tell, without reading any, whether a session's files are as they were when last saved."""
    stem, errors = names.file_stem(session_id, state.session), list[OSError]()
    live = LiveSession(
        session_id=session_id,
        transcript=transcript,
        stem=stem,
        saved_paths=state.stamps,
        on_error=errors.append,
        listings=listings,
    )
    try:
        found = agent.sidecars(live)
        found[stem + ".jsonl"] = transcript
        stamps = {path: Stamp.of(found[path]) for path in found}
    except ArchiverError, OSError:
        return False
    return transcript == state.transcript_path and not errors and state.has_stamps(stamps)


class Sidecars:
    """Compares the sidecars with those of the previous snapshot, then writes what has changed."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._kept: dict[str, File] = {}
        self._changed: dict[str, str] = {}
        self.stamps: dict[str, Stamp] = {}
        self.left_out: list[str] = []

    @property
    def have_changed(self) -> bool:
        return bool(self._changed)

    def add_failure(self, error: Exception) -> None:
        self.left_out.append(describe(error))

    def carry_over(self, except_paths: set[str], found: dict[str, str]) -> None:
        """Keep the previous snapshot's sidecars, even those that the client has removed."""
        for path in self._baseline.files.keys() - except_paths:
            if file := self._baseline.whole_file(path):
                self._kept[path] = file
            elif path not in found:
                self.left_out.append(f"{path} is damaged in the store, and its own file is gone")

    def compare(self, found: dict[str, str], known: dict[str, Stamp], taken: list[int]) -> None:
        """Find what has changed. `taken` has the sizes of the files that the hook captured."""
        stamps = {}
        for path, source in found.items():
            with self._guarding(source):
                stamps[path] = Stamp.of(source)
        room = _Room(taken)
        for path, file in self._kept.items():
            room.take(path, file.size, len(file.segments))
        for path in sorted(stamps, key=lambda path: stamps[path].size):
            if path in self._kept and (
                stamps[path] == known.get(path) or self._is_as_it_was(path, found[path])
            ):
                self.stamps[path] = stamps[path]
            elif refusal := room.refusal(path, stamps[path].size, self._kept.get(path)):
                self.left_out.append(f"{found[path]} {refusal}")
            else:
                self._changed[path], self.stamps[path] = found[path], stamps[path]

    def changed_rows(self) -> Iterator[Content]:
        """Yield the subagents' transcripts that have changed. Each is open until the next."""
        for path, source in list(self._changed.items()):
            if path.endswith(".jsonl"):
                with self._guarding(source), files.opened(source) as (span, _):
                    yield self._baseline.extended(Content(path, [], span))

    def write(self, writer: FileWriter) -> dict[str, File]:
        written = dict(self._kept)
        for path, source in self._changed.items():
            surveyed = self.stamps.pop(path)
            with self._guarding(source), files.opened(source) as (span, _):
                # What it has gained since was not checked, and waits for the next snapshot.
                content = Content(path, [], span.first(surveyed.size))
                written[path] = writer.write(self._baseline.extended(content))
                self.stamps[path] = surveyed
        return written

    def _is_as_it_was(self, path: str, source: str) -> bool:
        try:
            with files.opened(source) as (span, _):
                return self._baseline.has(Content(path, [], span))
        except ArchiverError, OSError:
            return False  # writing it meets this again, and reports it

    @contextmanager
    def _guarding(self, source: str) -> Iterator[None]:
        try:
            yield
        except ArchiverError as error:
            self.left_out.append(f"{source}: {error}")
        except OSError as error:
            if error.filename != source:  # it is the store that failed
                raise
            if not isinstance(error, FileNotFoundError):
                self.add_failure(error)


class _Room:
    """What is left of a snapshot's limits."""

    def __init__(self, taken: list[int]) -> None:
        self._bytes = cutting.MAX_SNAPSHOT_SIZE - sum(taken)
        self._manifest_bytes = manifest.MAX_MANIFEST_SIZE * 7 // 8

    def take(self, path: str, size: int, segments: int) -> None:
        self._bytes -= size
        self._manifest_bytes -= _manifest_bytes(path, segments)

    def refusal(self, path: str, size: int, replaced: File | None) -> str | None:
        """Take room for a file, or say why there is none."""
        growth = size - (replaced.size if replaced else 0)
        segments = max(growth, 0) // cutting.USUAL_SEGMENT_SIZE + 1
        if growth > self._bytes:
            return (
                f"would take the snapshot over the limit of {cutting.MAX_SNAPSHOT_SIZE >> 30} GiB"
            )
        if not replaced and _manifest_bytes(path, segments) > self._manifest_bytes:
            return (
                f"would take the manifest over its limit of {manifest.MAX_MANIFEST_SIZE >> 20} MiB"
            )
        self.take("" if replaced else path, growth, segments)
        return None


def _manifest_bytes(path: str, segments: int) -> int:
    return len(path.encode()) + 40 + segments * _MANIFEST_BYTES_PER_SEGMENT
