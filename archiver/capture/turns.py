"""A finished turn. Its ticket holds no bytes: they are read once the client has flushed them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from archiver.agents import names
from archiver.capture import exclusion, files, late_rows, spool, tickets
from archiver.capture.header import Header, new_capture_id
from archiver.capture.tickets import Capture, CapturedFile
from archiver.format import keys
from archiver.plugin_host import agents
from archiver.settings.policy import Policy
from archiver.state.decisions import Decisions
from archiver.state.sessions import SessionState

SECOND_LOOK_SECONDS = 1.5


@contextmanager
def captured(ticket: str, header: Header, policy: Policy) -> Iterator[Capture | None]:
    """Yield the session as it is just after a turn; None if there is nothing to save."""
    late_rows.wait(header.time)
    session, hook = keys.name_of(header.session_id), agents.named(header.agent).hook
    transcript = hook.find(header.transcript_path, header.session_id)
    if (
        not transcript
        or _is_overtaken(ticket, header)
        or Decisions(session).is_deleted
        or exclusion.is_plainly_excluded(
            hook, session, transcript, policy, header.hook_folder, header.cwd
        )
    ):
        yield None
        return
    began = time.perf_counter_ns()
    with files.opened(transcript) as (span, stamp):
        name = names.file_stem(header.session_id, session) + ".jsonl"
        header = header.replace(
            transcript_path=transcript,
            project=header.hook_folder or hook.project_of(transcript) or header.cwd,
            parts=[CapturedFile(name, [], stamp.size, stamp)],
            began=began,
            ended=time.perf_counter_ns(),
        )
        yield Capture(header, [span])


def _is_overtaken(ticket: str, header: Header) -> bool:
    """Tell whether a later hook of the same client has seen all that this one would."""

    def client_of(header: Header) -> object:
        return header.hook_folder, header.destinations, header.pinned_user, header.secrets

    later = (other for other in spool.waiting(spool.session_of(ticket)) if other > ticket)
    return any(client_of(header) == client_of(h) for h in map(tickets.header_of, later) if h)


def look_again(header: Header) -> bool:
    """Ask for another checkpoint if a row or a file came later still. Tell whether one did."""
    from archiver.capture import sidecars

    time.sleep(min(max(header.time / 10**9 + SECOND_LOOK_SECONDS - time.time(), 0), 2))
    state = SessionState(keys.name_of(header.session_id))
    agent = agents.named(header.agent)
    transcript = agent.hook.find(header.transcript_path, header.session_id)
    has_moved_on = state.read_at > header.began and not state.is_checkpoint
    if not transcript or has_moved_on or spool.waiting(state.session):
        return False
    if sidecars.are_as_saved(agent, transcript, header.session_id, state, {}):
        return False
    spool.submit_turn(state.session, header.replace(capture_id=new_capture_id()))
    return True
