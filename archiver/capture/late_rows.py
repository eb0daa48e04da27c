"""The rows that a client flushes only after it has started the hook."""

import os
import time
from contextlib import suppress

from archiver.agents.event import Event
from archiver.capture import tickets
from archiver.capture.header import Header
from archiver.errors import ArchiverError, describe
from archiver.format import cutting, keys
from archiver.plugin_host import agents
from archiver.state import home
from archiver.system import disk, native
from archiver.system.span import Span, lines

DELAY_SECONDS = 0.3
_STALE_NS = 10 * 10**9


def wait(hook_time_ns: int) -> None:
    remaining = hook_time_ns / 10**9 + DELAY_SECONDS - time.time()
    if remaining > 0:
        time.sleep(min(remaining, DELAY_SECONDS))


def add_from_open_file(ticket: int, transcript: int) -> None:
    """Wait for the rows, and add them to a ticket. This closes both descriptors."""
    try:
        wait(os.fstat(ticket).st_mtime_ns)
        _append(ticket, transcript)
    except (ArchiverError, OSError) as error:
        home.log(f"rows flushed after a hook were left for the next snapshot: {describe(error)}")
    finally:
        os.close(ticket)
        os.close(transcript)


def add_by_path(ticket: str, header: Header) -> None:
    """Open the transcript only after the wait: on Windows, nobody can replace an open file."""
    written = os.stat(ticket).st_mtime_ns
    if time.time_ns() - written > _STALE_NS:  # by now the session may have gone on
        return
    wait(written)
    hook, path = agents.named(header.agent).hook, header.transcript_path
    if len(header.parts) > 1:
        _, path = hook.subagent_file(Event({"agent_id": header.agent_id}), path) or ("", "")
    with suppress(OSError):  # the client has removed it
        transcript = disk.open_regular(path)
        add_from_open_file(native.open_file(ticket, os.O_RDWR | os.O_APPEND), transcript)


def _append(ticket: int, transcript: int) -> None:
    """Append the rows after those that the hook saw, up to the compaction's boundary."""
    header, remainders = tickets.read_ticket(ticket)
    base, seen, now = header.parts[-1].base, remainders[-1], Span.whole(transcript)
    after_base = now.after(sum(segment.size for segment in base))
    after_seen = cutting.whole_lines(after_base.after(seen.size))
    size, parse = 0, agents.named(header.agent).rows
    for line in lines(after_seen.blocks()):
        if any(row.compaction for row in parse(line)):
            break
        size += len(line)
    if (
        size
        and cutting.reusable(now, [(segment.key, segment.size) for segment in base]) == len(base)
        and keys.digest(after_base.first(seen.size).blocks()) == keys.digest(seen.blocks())
    ):
        disk.write_all(ticket, after_seen.first(size).blocks())
        native.sync(ticket)
