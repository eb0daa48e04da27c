"""Sealing the tickets that wait in the spool."""

import os

from archiver.capture import late_rows, spool, tidying, turns
from archiver.capture.sealer import Sealed, Sealer
from archiver.capture.tickets import Capture, read_ticket
from archiver.errors import ArchiverError, describe
from archiver.format.snapshot import Snapshot
from archiver.settings.policy import Policy
from archiver.state import problems
from archiver.system import disk, native


def seal_waiting() -> str | None:
    """Seal every ticket in the spool. Return what went wrong, if any has to stay there."""
    failure, stuck, made = None, set(), []
    for ticket in spool.waiting():
        if spool.session_of(ticket) not in stuck:  # a session's tickets must not change places
            try:
                made.append(_seal_ticket(ticket))
            except (ArchiverError, OSError, ValueError) as error:
                failure = f"{ticket} is safe, but not yet in the store: {describe(error)}"
                stuck.add(spool.session_of(ticket))
    if failure:
        problems.report(problems.SPOOL, failure)
    elif os.path.isdir(spool.folder()):
        problems.clear(problems.SPOOL)
        disk.remove_abandoned(spool.folder())
    announce(made)
    return failure


def announce(snapshots: list[Snapshot | None]) -> None:
    """Tell plugins last, and with no lock held, since they may be slow or read the store."""
    for snapshot in filter(None, snapshots):
        from archiver.plugin_host import registry

        registry.load().announce_sealed(snapshot)


def _seal_ticket(ticket: str) -> Snapshot | None:
    try:
        with disk.Lock(ticket, create=False), open(disk.open_regular(ticket), "rb") as file:
            try:
                capture = read_ticket(file.fileno())
            except (ValueError, LookupError) as error:
                _set_aside(ticket, error)
                return None
            if capture.header.awaits_late_rows:
                late_rows.add_by_path(ticket, capture.header)
                capture = read_ticket(file.fileno())
            sealed = _seal_capture(ticket, capture)
            disk.remove(ticket)
        if sealed and sealed.is_untidy:
            tidying.tidy(spool.session_of(ticket))
    except FileNotFoundError as error:
        if error.filename != ticket:  # otherwise another process has sealed it
            raise
        return None
    return sealed.manifest.snapshot if sealed and sealed.manifest else None


def _set_aside(ticket: str, error: Exception) -> None:
    if spool.is_turn(ticket):  # it was not synced, and had nothing of its own
        disk.remove(ticket)
        return
    aside = os.path.join(spool.folder(), "unreadable-" + os.path.basename(ticket))
    native.replace(ticket, aside)
    problems.report(problems.HOOK, f"a ticket is damaged ({error}); it is kept as {aside}")


def _seal_capture(ticket: str, capture: Capture) -> Sealed | None:
    policy = Policy()
    if capture.header.parts:
        sealed = Sealer(policy, thorough=True).seal(capture)
    else:
        try:
            with turns.captured(ticket, capture.header, policy) as turn:
                if not turn:
                    return None
                sealed = Sealer(policy, thorough=True).seal(turn)
        except (ArchiverError, OSError) as error:
            # Keeping the ticket would hold up the session's others, and the next turn tries again.
            problems.report(problems.HOOK, f"a turn was not saved: {describe(error)}")
            return None
    if sealed.left_out:
        problems.report(problems.HOOK, sealed.left_out)
    return sealed
