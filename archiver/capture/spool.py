"""The spool: one ticket for each hook call, holding all that the store does not yet have.

A ticket is a line of JSON, then the new bytes of each file that the line names. Whoever holds a
ticket's lock owns it: first the hook, then its worker, then whoever seals it.
"""

import os
import sys
import time

from archiver.format import cutting, keys
from archiver.state import home
from archiver.state.sessions import SessionState, Stamp
from archiver.system import disk, native, quick_json
from archiver.system.span import Shrunk, Span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from archiver.capture.header import Header

_READ_ATTEMPTS = 5
_TURN = "-turn"


def folder() -> str:
    return home.path("spool")


def waiting(session: str | None = None) -> list[str]:
    """Return the paths of all tickets, or of one session's, in the order for sealing."""
    names = (name for name in disk.names_in(folder()) if name[:20].isdigit())
    return [os.path.join(folder(), name) for name in names if session in (None, session_of(name))]


def session_of(ticket: str) -> str:
    return ticket.rpartition("~")[2]


def time_of(ticket: str) -> int:
    return int(os.path.basename(ticket)[:20])


def is_turn(ticket: str) -> bool:
    return ticket.rpartition("~")[0].endswith(_TURN)


def removal_lock(*, removing: bool, wait: bool = False) -> disk.Lock:
    """Keep a hook from building on segments while they are being removed."""
    return home.lock("removal", shared=not removing, wait=wait)


def submit_turn(session: str, header: Header) -> str:
    """Write a ticket that asks for a checkpoint. The client's file outlasts a power cut anyway."""
    disk.make_folder(folder())
    line = header.replace(began=time.perf_counter_ns()).to_line(parts=[])
    ticket = _new_path(header.capture_id + _TURN, session)
    disk.write_file(ticket, [line], durable=False)
    return ticket


def submit(session: str, header: Header, files: dict[str, int]) -> tuple[str, int]:
    """Write a ticket for open files, by their paths in the manifest. Return it and its lock."""
    disk.make_folder(folder())
    with removal_lock(removing=False) as may_build:
        stored = _stored_segments(SessionState(session)) if may_build else {}
        for _ in range(_READ_ATTEMPTS - 1):
            try:
                return _write(session, header, files, stored)
            except Shrunk:
                continue
        return _write(session, header, files, stored)


def _write(
    session: str, header: Header, files: dict[str, int], stored: dict[str, Any]
) -> tuple[str, int]:
    began = time.perf_counter_ns()
    stamps = [Stamp.of(descriptor) for descriptor in files.values()]
    header = header.replace(began=began, ended=time.perf_counter_ns())
    cutting.refuse_if_huge(header.transcript_path, sum(stamp.size for stamp in stamps))
    parts: list[dict[str, object]] = []
    remainders = []
    for (path, descriptor), stamp in zip(files.items(), stamps, strict=True):
        span, segments = Span(descriptor, 0, stamp.size), stored.get(path, [])
        base = segments[: cutting.reusable(span, [(s["key"], s["size"]) for s in segments])]
        remainder = span.after(sum(segment["size"] for segment in base))
        parts.append({"path": path, "base": base, "size": remainder.size, "stamp": stamp})
        remainders.append(remainder)

    def blocks() -> Iterator[bytes]:
        yield header.to_line(parts)
        for remainder in remainders:
            yield from remainder.blocks()

    ticket = _new_path(header.capture_id, session)
    return ticket, disk.publish(ticket, blocks())


def _new_path(label: str, session: str) -> str:
    # Tickets keep their order even if the clock steps back.
    last = max(map(time_of, waiting()), default=0)
    return os.path.join(folder(), f"{max(time.time_ns(), last + 1):020}-{label}~{session}")


def _stored_segments(state: SessionState) -> dict[str, Any]:
    """Return, by file, the newest snapshot's segments up to the first that is not on disk."""
    if state.is_pruned or not state.newest:
        return {}
    stored: dict[str, Any] = {}
    try:
        manifest = disk.read_file(state.store_path(keys.manifest_key(state.newest)), 64 << 20)
        root = state.store_path("")
        for file in quick_json.loads(manifest)["files"]:
            stored[file["path"]] = segments = []
            if not file["path"].endswith(".jsonl"):
                continue
            for segment in file["segments"]:
                if not is_on_disk(root + segment["key"], segment["stored"]):
                    break
                segments.append({name: segment[name] for name in ("key", "size", "stored")})
    except OSError, ValueError, LookupError, TypeError:
        return {}  # with nothing to build on, the ticket simply holds everything
    return stored


def is_on_disk(path: str, size: int | None) -> bool:
    try:
        return os.path.getsize(native.long_path(path)) == size
    except OSError:
        return False


def start_worker(*arguments: str, hand_over: tuple[int, ...] = ()) -> None:
    """The worker runs as this process does, and imports nothing from the current folder."""
    isolation = "-EP" if sys.flags.ignore_environment else "-P"
    command = [sys.executable, isolation, "-m", "archiver.capture.worker", *arguments]
    native.spawn_detached(command, hand_over)
