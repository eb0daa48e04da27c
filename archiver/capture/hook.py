"""`archiver hook`: the only part that the client waits for.

Its time is mostly Python's start, so it imports nothing that the common case does not need.
"""

from __future__ import annotations

import os
import time

from archiver.capture import spool
from archiver.claude import paths, payload
from archiver.claude.payload import PRE_COMPACT, SESSION_END, SESSION_START, STOP, SUBAGENT_STOP
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings.policy import Policy, environment_user, must_wait
from archiver.state import notes, problems, sessions
from archiver.system import posix
from archiver.system.text import one_line, without_credentials
from archiver.transfer import queues

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HELP = """Save the session named by the hook payload on stdin.

Claude Code runs this; `archiver install` sets that up. It exits 0 once the transcript is safely
on disk, and 1 on a failure. Only a rule with block_on_failure makes it exit 2.
"""


def main(arguments: list[str]) -> int:
    call = None
    try:
        if "--help" in arguments or "-h" in arguments or os.isatty(0):
            _say(2, "Usage: archiver hook < PAYLOAD\n\n" + HELP)
            if os.isatty(0):
                return 0
        try:
            call = HookCall(payload.read(0))
        except ArchiverError:
            if "--help" in arguments or "-h" in arguments:
                return 0
            raise
        call.run()
    except BaseException as error:
        return _fail(call, error)
    return 0


def _fail(call: HookCall | None, error: BaseException) -> int:
    cause = one_line(describe(error))
    try:
        if not (call and call.ticket):
            problems.report(problems.HOOK, f"a hook failed, and saved nothing: {cause}")
        if call and call.rule.get("block_on_failure") and _may_block(call.session):
            _say(
                2,
                f"archiver blocked this compaction: {cause}. Mend that, or compact again to go on.",
            )
            return payload.BLOCKING_EXIT_CODE
    except Exception:
        pass  # ARCHIVER_HOME itself is what failed, and the cause is printed next
    _say(2, f"archiver: {cause}")
    return 1


def _may_block(session: str) -> bool:
    """Block once, and let the next try through: a full session cannot go on without compacting."""
    was_blocked = notes.load(session).get("blocked", False)
    notes.update(session, blocked=not was_blocked)
    return not was_blocked


def _say(stream: int, text: str) -> None:
    try:
        posix.write_all(stream, [text.encode("utf-8", "replace") + b"\n"])
    except OSError:
        pass  # nobody is listening


class HookCall:
    def __init__(self, given: payload.Payload) -> None:
        self.started = time.monotonic()
        self.payload = given
        self.policy = Policy()
        self.session = keys.name_of(given.session_id)
        self.rule: dict[str, object] = {}
        self.ticket: str | None = None
        self.project: str | None = None

    def run(self) -> None:
        event = self.payload.event
        if event == SESSION_START:
            self._start_session()
        elif event in (STOP, SUBAGENT_STOP):
            self._note_window()
            if must_wait() and event == STOP:
                self._save()
            else:
                self._retry_what_is_owed()
        elif event in (PRE_COMPACT, SESSION_END):
            self._save()

    def _is_excluded(self, head: sessions.Head, transcript: str | None) -> bool:
        here = paths.hook_project()
        self.project = (
            head.project
            or here
            or (transcript and paths.project_of(transcript))
            or self.payload.cwd
        )
        if not (self.policy.excludes(self.project) or self.policy.excludes(here)):
            return False
        if transcript and not self.policy.excludes(head.project or paths.project_of(transcript)):
            head.project = here or self.project  # so that the sweep, which sees only rows, knows
            head.save()
        return True

    def _note_window(self) -> None:
        given = self.payload
        size = given.figures["context_window_size"]
        if size and not self.policy.excludes(paths.hook_project() or given.cwd):
            notes.note_window(
                self.session, given.model, size, subagent=given.event == SUBAGENT_STOP
            )

    def _retry_what_is_owed(self) -> None:
        if spool.waiting() or any(box.owed() for box in queues.every()):
            spool.start_worker()

    def _start_session(self) -> None:
        from archiver.capture import notices

        note = None
        if self.payload.source == "compact" and not self.payload.agent_id:
            transcript = self.payload.transcript()
            if transcript and not self._is_excluded(sessions.Head(self.session), transcript):
                from archiver.capture import recall

                note = recall.note_for(self.session, transcript, self.policy)
        notice = None if self.payload.agent_id else notices.for_session_start(self.policy)
        if reply := payload.session_start_reply(notice, note):
            _say(1, reply)
        if self.payload.source in (None, "startup"):
            spool.start_worker("--sweep", f"--except={self.session}")
        else:
            self._retry_what_is_owed()

    def _save(self) -> None:
        given = self.payload
        compacting = given.event == PRE_COMPACT
        # A waiting ticket is about to change the head, so it must be looked for first.
        may_skip = not compacting and not spool.waiting(self.session)
        transcript, head = given.transcript(), sessions.Head(self.session)
        if not transcript or self._is_excluded(head, transcript):
            return self._retry_what_is_owed()
        files = self._open_files(transcript)
        stamps = {path: sessions.stamp(os.fstat(descriptor)) for path, descriptor in files.items()}
        if may_skip and (head.away == "deleted" or (head.away and head.is_unchanged(stamps))):
            return self._retry_what_is_owed()

        compacted = list(files.values())[-1]
        if compacting and self.policy.may_wait(given.trigger):
            from archiver.capture import waiting

            self.rule = self.policy.rule(
                given.trigger, waiting.usage(self.session, given, compacted)
            )
        header = self._header(head, transcript)
        self.ticket, lock = spool.submit(self.session, header, files)
        if compacting and not given.agent_id:
            self._note(compaction={"trigger": given.trigger, **given.figures})

        asked = time.time_ns()
        own = [f"--own={extra}"] if (extra := self.policy.extra_id(self.project)) else []
        if compacting and given.trigger == "auto":
            # The client has rows still to flush. The worker takes the lock, and waits for them.
            spool.start_worker(*own, "--late", str(lock), str(compacted), inherit=(lock, compacted))
            os.close(lock)
        else:
            os.close(lock)
            spool.start_worker(*own)
        for descriptor in files.values():
            os.close(descriptor)
        if must_wait() or self.rule.get("wait") or self.rule.get("block_on_failure"):
            from archiver.capture import waiting

            waiting.until_uploaded(
                self.ticket, header["destinations"], self.policy, given.event, self.started, asked
            )
        if self.rule.get("block_on_failure"):
            self._note(blocked=False)
        return None

    def _note(self, **values: object) -> None:
        try:
            notes.update(self.session, **values)
        except OSError:
            pass  # the transcript is saved, and that is what the exit code reports

    def _open_files(self, transcript: str) -> dict[str, int]:
        """Open the transcript and, last, the file of the subagent that is compacting."""
        stem = paths.file_stem(self.payload.session_id, self.session)
        files = {stem + ".jsonl": posix.open_regular(transcript)}
        agent_id = self.payload.agent_id
        if agent_id and (name := paths.subagent_file(transcript, agent_id)):
            path = os.path.join(os.path.splitext(transcript)[0], name)
            files[paths.sidecar_path(stem, name)] = posix.open_regular(path)
        return files

    def _header(self, head: sessions.Head, transcript: str) -> dict[str, Any]:
        given, policy = self.payload, self.policy
        destinations = policy.owed_to(self.project)
        extra, url = policy.extra_id(self.project), policy.extra_url()
        return {
            "session_id": given.session_id,
            "transcript_path": transcript,
            "user": head.user or policy.user,
            "project": self.project,
            "time": time.time_ns(),
            "nonce": os.urandom(4).hex(),
            "event": given.event,
            "trigger": given.trigger,
            "cwd": given.cwd,
            "agent_id": given.agent_id,
            "custom_instructions": given.custom_instructions,
            "figures": given.figures,
            "destinations": [*destinations, extra] if extra else destinations,
            "extra_url": url and without_credentials(url),
            "pinned_user": environment_user(),
        }
