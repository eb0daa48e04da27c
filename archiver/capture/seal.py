"""Turning a capture into a snapshot.

The order is segments, manifest, log entry, debts, head. The manifest commits the snapshot, and
sealing the same capture again finds it and finishes the rest.
"""

import os
from collections.abc import Callable, Iterator
from itertools import chain

from archiver.capture import files, spool
from archiver.capture.tickets import Capture, read_ticket
from archiver.claude import conversation, figures, paths
from archiver.claude.payload import PRE_COMPACT
from archiver.errors import ArchiverError, Damaged, describe
from archiver.format import keys
from archiver.format.manifest import File, Manifest
from archiver.state import home, notes, problems, sessions, store
from archiver.system import posix, progress
from archiver.system.span import MAX_LINE_SIZE, lines
from archiver.system.text import well_formed
from archiver.transfer.queues import Queue

SAVE = "save"
_MICROSECOND = 1000
_OVERTAKING_NS = 60 * 10**9

LooseSubagents = Callable[[str], dict[str, list[str]]]


def seal_waiting() -> str | None:
    """Seal every ticket in the spool. Return what went wrong, if any has to stay there."""
    failure, stuck = None, set()
    for ticket in spool.waiting():
        if spool.session_of(ticket) not in stuck:  # a session's tickets must not change places
            try:
                _seal_ticket(ticket)
            except (ArchiverError, OSError, ValueError) as error:
                failure = f"{ticket} is safe, but not yet in the store: {describe(error)}"
                stuck.add(spool.session_of(ticket))
    if failure:
        problems.report(problems.SPOOL, failure)
    elif os.path.isdir(spool.folder()):
        problems.clear(problems.SPOOL)
        posix.remove_abandoned(spool.folder())
    return failure


def _seal_ticket(ticket: str) -> None:
    try:
        with posix.Lock(ticket, create=False), open(ticket, "rb") as file:
            try:
                capture = read_ticket(file.fileno())
            except (ValueError, LookupError) as error:
                aside = os.path.join(spool.folder(), "unreadable-" + os.path.basename(ticket))
                os.replace(ticket, aside)
                problems.report(
                    problems.HOOK, f"a ticket is damaged ({error}); it is kept as {aside}"
                )
                return
            seal(capture, thorough=True)
            posix.remove(ticket)
    except FileNotFoundError as error:
        if error.filename != ticket:  # otherwise another process has sealed it
            raise


def seal(
    capture: Capture,
    *,
    thorough: bool,
    loose_subagents: LooseSubagents = paths.loose_subagents,
    advance: progress.Advance = progress.ignore,
) -> Manifest | None:
    """Return the new snapshot's manifest, or None if there was nothing new to keep."""
    session = keys.name_of(capture.header.session_id)
    with sessions.lock(session):
        head = store.head_of(session)
        if head.away == "deleted" and capture.header.event != PRE_COMPACT:
            return None
        return _Sealing(capture, head).run(thorough, loose_subagents, advance)


class _Sealing:
    def __init__(self, capture: Capture, head: sessions.Head) -> None:
        self.header, self.remainders = capture
        self.head = head
        head.user = head.user or well_formed(self.header.user)
        self.folder = store.folder_of(head)
        self.stored = self.folder.manifests()
        self.stamps = {part.path: part.stamp for part in self.header.parts}

    def run(
        self, thorough: bool, loose: LooseSubagents, advance: progress.Advance
    ) -> Manifest | None:
        header, head = self.header, self.head
        sealed = self._manifest(next((i for i in self.stored if i.endswith(header.nonce)), None))
        if sealed:
            if not (header.is_copy and sealed.id <= head.newest):
                self._finish(sealed)
            return None

        newest = self._manifest(max(self.stored, default=None))
        if newest and newest.id > head.newest:  # a `save` was killed after its manifest
            self.folder.archive.put_log_entry(newest.snapshot)
        head.project = head.project or (newest and newest.project) or header.project
        snapshot_id = self._place(newest)
        if head.away == "pruned" and header.is_copy and snapshot_id < head.newest:
            return None
        earlier = max((i for i in self.stored if i < snapshot_id), default=None)
        previous = newest if newest and newest.id == earlier else self._manifest(earlier)
        if header.event != PRE_COMPACT and self._nothing_was_said(previous):
            return None

        writer = files.FileWriter(self.folder, previous or newest, thorough, advance)
        parts = zip(header.parts, self.remainders, strict=True)
        written = [writer.write(part.path, part.base, rest) for part, rest in parts]
        written[1:] = self._sidecars(writer, written[1:], loose, carry_over=previous is not None)
        if previous and _same(previous.files, written) and not self._is_worth_a_repeat():
            (self._finish if previous.id > head.newest else self._save_head)(previous)
            return None
        manifest = self._describe(snapshot_id, written, previous)
        self.folder.put_manifest(manifest)
        self._finish(manifest)
        return manifest

    def _manifest(self, snapshot_id: str | None) -> Manifest | None:
        try:
            return self.folder.read_manifest(self.stored[snapshot_id]) if snapshot_id else None
        except Damaged as error:
            home.log(f"{error}; the next snapshot does not build on it")
            return None

    def _place(self, newest: Manifest | None) -> str:
        """Return the new id: after every other, unless the capture is older than the newest."""
        header, head = self.header, self.head
        if not (last := max([head.newest, *self.stored])):
            return keys.snapshot_id(header.time, header.nonce)
        last_time = keys.time_of(last)
        shorter = newest is not None and header.parts[0].stamp[0] < newest.transcript.size
        if header.is_copy:
            older = header.time < last_time or (shorter and bool(head.stamps))
        else:  # of two hooks at once, the one that looked first may be the second to finish
            older = shorter and head.read_at - _OVERTAKING_NS < header.began < head.read_at
        if older:
            return keys.snapshot_id(min(header.time, last_time - _MICROSECOND), header.nonce)
        return keys.snapshot_id(max(header.time, last_time + _MICROSECOND), header.nonce)

    def _nothing_was_said(self, previous: Manifest | None) -> bool:
        """Tell an empty session, or a restored one to which the client added only bookkeeping."""
        part, rest = self.header.parts[0], self.remainders[0]
        if self.head.away != "restored" or self.header.is_copy:
            return self.header.event != SAVE and not previous and not part.stamp[0]
        restored_size = self.head.stamps.get(part.path, [0])[0]
        if rest.size < restored_size:
            return False
        return all(map(conversation.is_bookkeeping, lines(rest.after(restored_size).blocks())))

    def _is_worth_a_repeat(self) -> bool:
        """A compaction is an event in itself, and so is the moment that a dated copy records."""
        header = self.header
        is_renamed = os.path.basename(header.transcript_path) != header.parts[0].path
        is_dated = header.is_copy and is_renamed
        return header.event == PRE_COMPACT or is_dated or self.head.away in ("pruned", "deleted")

    def _sidecars(
        self,
        writer: files.FileWriter,
        captured: list[File],
        loose: LooseSubagents,
        carry_over: bool,
    ) -> list[File]:
        """Return the sidecars as they are now. Those that the client has removed stay."""
        header = self.header
        kept = writer.intact() if carry_over else {}
        kept.pop(header.parts[0].path, None)
        beside = loose(os.path.dirname(header.transcript_path)).get(header.session_id, [])
        stem = header.parts[0].path.removesuffix(".jsonl")
        for path, source in files.sidecar_files(header.transcript_path, stem, beside).items():
            if path in self.stamps:
                continue
            try:
                with files.opened(source) as (span, stamp):
                    if path not in kept or stamp != self.head.stamps.get(path):
                        kept[path] = writer.write(path, [], span)
                    self.stamps[path] = stamp
            except (ArchiverError, PermissionError, FileNotFoundError) as error:
                if isinstance(error, OSError) and error.filename != source:
                    raise
                if not isinstance(error, FileNotFoundError):  # it must not cost the transcript
                    problems.report(problems.HOOK, f"a sidecar was not saved: {describe(error)}")
        kept |= {file.path: file for file in captured}
        return [kept[path] for path in sorted(kept)]

    def _describe(
        self, snapshot_id: str, written: list[File], previous: Manifest | None
    ) -> Manifest:
        header, head = self.header, self.head
        subagent = header.agent_id is not None
        context = figures.Context(None, None)
        if not subagent or len(header.parts) > 1:
            try:
                context = figures.context(self._backward(-1), subagent=subagent)
            except Damaged as error:
                home.log(str(error))
        window = notes.window(head.session, context.model, subagent=subagent)
        source = "transcript" if context.tokens is not None else None
        project = head.project and well_formed(head.project)
        return Manifest(
            id=snapshot_id,
            created=keys.timestamp(keys.snapshot_id(header.time, "")),
            user=head.user or "",
            session_id=well_formed(header.session_id),
            project=project,
            cwd=header.cwd or (previous and previous.cwd) or project,
            transcript_path=well_formed(header.transcript_path),
            title=self._title(previous),
            event=header.event,
            agent_id=header.agent_id,
            trigger=header.trigger,
            custom_instructions=header.custom_instructions,
            token_source="payload" if header.figures.get("token_count") is not None else source,
            files=written,
            **figures.complete(header.figures, context.tokens, window),  # type: ignore[arg-type]
        )

    def _backward(self, index: int) -> Iterator[bytes]:
        base = reversed(self.header.parts[index].base)
        return chain(self.remainders[index].blocks_backward(), map(self.folder.read, base))

    def _title(self, previous: Manifest | None) -> str | None:
        rest = self.remainders[0]
        return (
            figures.given_title(rest.last(figures.TITLE_SCAN_SIZE).read())
            or (previous and previous.title)
            or figures.opening_title(rest.first(MAX_LINE_SIZE).blocks())
        )

    def _finish(self, manifest: Manifest) -> None:
        header = self.header
        self.folder.archive.put_log_entry(manifest.snapshot)
        for destination in header.destinations:
            box = Queue(destination)
            if header.extra_url and destination.startswith("env-") and not box.address():
                box.save_address(header.extra_url, {})
            box.owe(self.head.session, manifest.id, header.pinned_user)
        self._save_head(manifest)

    def _save_head(self, manifest: Manifest) -> None:
        header, head = self.header, self.head
        head.project = head.project or manifest.project
        if manifest.id >= head.newest:
            head.newest = manifest.id
            if not header.is_copy:
                head.transcript_path, head.away = header.transcript_path, None
                head.stamps, head.read_at = self.stamps, header.ended
        head.save()


def _same(old: list[File], new: list[File]) -> bool:
    before, after = ([(file.path, file.digests) for file in each] for each in (old, new))
    return before == after
