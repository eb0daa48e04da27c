"""`archiver hook`: the only part that the client waits for.

Its time is mostly Python's start, so it imports nothing that the common case does not need.
"""

import os
import time

from archiver.agents import event as events
from archiver.agents import hook as agent_hooks
from archiver.agents import names
from archiver.agents.event import PRE_COMPACT, SESSION_END, SESSION_START, STOP, SUBAGENT_STOP
from archiver.capture import spool
from archiver.capture.header import Header, new_capture_id
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import home, hook_memory
from archiver.system import disk, native
from archiver.system.text import one_line
from archiver.transfer.masking import fingerprints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archiver.settings.digest import RuleDigest
    from archiver.settings.environment import EnvironmentUrl

HELP = """Save the session named by the hook payload on stdin.

The agent runs this; `archiver install` sets that up. Without --agent NAME, it is Claude Code.
It exits 0 once the transcript is safely on disk, and 1 on a failure.
Only a rule with block_on_failure makes it exit 2.
"""


def main(arguments: list[str]) -> int:
    call = None
    try:
        if "--help" in arguments or "-h" in arguments or native.is_terminal(0):
            _say(2, "Usage: archiver hook < PAYLOAD\n\n" + HELP)
            if native.is_terminal(0):
                return 0
        try:
            fields = events.read(0)
        except ArchiverError:
            if "--help" in arguments or "-h" in arguments:
                return 0
            raise
        agent = _agent_in(arguments)
        hook = agent_hooks.load(agent)
        if event := hook.parse(fields):
            call = HookCall(agent, hook, event)
            call.run()
    except BaseException as error:
        return _fail(call, error)
    return 0


def _agent_in(arguments: list[str]) -> str:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    if "--agent" not in words[:-1]:
        return names.DEFAULT_AGENT
    return names.agent_name(words[words.index("--agent") + 1])


def _fail(call: HookCall | None, error: BaseException) -> int:
    from archiver.state import problems

    cause = one_line(describe(error))
    try:
        if not (call and call.ticket):
            problems.report(problems.HOOK, f"a hook failed, and saved nothing: {cause}")
        blocking = call and call.rule.get("block_on_failure") and call.hook.blocking_exit_code
        if call and blocking and _may_block(call.session):
            _say(
                2,
                f"archiver blocked this compaction: {cause}. Mend that, or compact again to go on.",
            )
            return blocking
    except Exception:
        pass  # ARCHIVER_HOME itself is what failed, and the cause is printed next
    _say(2, f"archiver: {cause}")
    return 1


def _may_block(session: str) -> bool:
    """Block once, and let the next try through: a full session cannot go on without compacting."""
    memory = hook_memory.HookMemory(session)
    memory.blocked = not memory.blocked
    memory.save()
    return memory.blocked


def _say(stream: int, text: str) -> None:
    try:
        disk.write_all(stream, [text.encode("utf-8", "replace") + b"\n"])
    except OSError:
        pass  # nobody is listening


class HookCall:
    """One run of the hook."""

    def __init__(self, agent: str, hook: agent_hooks.AgentHook, given: events.Event) -> None:
        self.started = time.monotonic()
        self.agent, self.hook, self.event = agent, hook, given
        self.policy = Policy()
        self.session = keys.name_of(given.session_id)
        self.rule: RuleDigest = {}
        self.ticket: str | None = None

    def run(self) -> None:
        if home.is_from_first_release():
            from archiver import upgrade

            upgrade.run()
        event = self.event.name
        if event == SESSION_START:
            self._start_session()
        elif event in (STOP, SUBAGENT_STOP):
            self._remember_window()
            if event == STOP:
                self._ask_for_checkpoint()
            else:
                self._retry_what_is_owed()
        elif event in (PRE_COMPACT, SESSION_END):
            self._save()

    def _transcript(self) -> str | None:
        return self.hook.find(self.event.transcript_path, self.event.session_id)

    def _is_excluded(self, transcript: str) -> bool:
        if not self.policy.exclude:
            return False
        from archiver.capture import exclusion

        return exclusion.is_plainly_excluded(
            self.hook, self.session, transcript, self.policy, self.event.project, self.event.cwd
        )

    def _remember_window(self) -> None:
        given = self.event
        size = given.figures["context_window_size"]
        if size and not self.policy.first_excluded([self.event.project, given.cwd]):
            is_subagent = given.name == SUBAGENT_STOP
            hook_memory.remember_window(self.session, given.model, size, subagent=is_subagent)

    def _retry_what_is_owed(self) -> None:
        from archiver.transfer import queues

        if spool.waiting() or queues.owed_sessions():
            spool.start_worker()

    def _start_session(self) -> None:
        from archiver.capture import greeting

        given, note = self.event, None
        if not given.agent_id:
            if given.source == "compact":
                note = self._recall()
            if reply := self.hook.reply(given, greeting.for_user(self.policy), note):
                _say(1, reply)
        if given.source in (None, "startup"):
            spool.start_worker(f"--sweep={self.agent}", f"--except={self.session}")
        else:
            self._retry_what_is_owed()

    def _recall(self) -> str | None:
        transcript = self._transcript()
        if not transcript or self._is_excluded(transcript):
            return None
        from archiver.capture import recall

        return recall.note_for(self.agent, self.session, transcript, self.policy)

    def _ask_for_checkpoint(self) -> None:
        """Read nothing of the transcript, so that a turn's end costs the same at any size."""
        given, asked = self.event, time.time_ns()
        if not given.names_its_session and not self._name_after(self._transcript()):
            return
        project = self.event.project or given.cwd
        own_url = self.policy.environment_url(project)
        header = self._header(given.transcript_path, project, own_url)
        self.ticket = spool.submit_turn(self.session, header)
        spool.start_worker(f"--turn={self.ticket}", *([f"--own={own_url.id}"] if own_url else []))
        if environment.must_wait():
            self._wait(header, asked)

    def _name_after(self, transcript: str | None) -> bool:
        if transcript:
            from archiver.capture import naming

            self.event.session_id = naming.session_id_for(
                self.agent, self.event.session_id, transcript
            )
            self.session = keys.name_of(self.event.session_id)
        return bool(transcript)

    def _wait(self, header: Header, asked_ns: int) -> None:
        from archiver.capture import waiting

        waiting.until_uploaded(
            self.session,
            header.destinations,
            self.policy,
            self.hook.seconds_allowed(header.event),
            self.started,
            asked_ns,
        )

    def _save(self) -> None:
        given, transcript = self.event, self._transcript()
        if not given.names_its_session:
            self._name_after(transcript)
        if not transcript or self._is_excluded(transcript) or self._stays_deleted():
            self._retry_what_is_owed()
            return

        files = self._open_files(transcript)
        compacted = list(files.values())[-1]
        self._choose_rule(compacted)
        project = given.project or self.hook.project_of(transcript) or given.cwd
        own_url = self.policy.environment_url(project)
        header = self._header(transcript, project, own_url)
        self.ticket, lock = spool.submit(self.session, header, files)
        if given.name == PRE_COMPACT and not given.agent_id:
            self._remember(compaction={"trigger": given.trigger, **given.figures})
        asked = time.time_ns()
        self._hand_over(lock, compacted, own_url)
        for descriptor in (lock, *files.values()):
            os.close(descriptor)
        self._obey_rule(header, asked)

    def _choose_rule(self, compacted: int) -> None:
        """Working out the usage is slow, so it is done only if a rule could make the hook wait."""
        given = self.event
        if given.name == PRE_COMPACT and self.policy.may_wait(given.trigger):
            from archiver.capture import waiting

            usage = waiting.usage(self.agent, self.session, given, compacted)
            self.rule = self.policy.rule(given.trigger, usage)

    def _obey_rule(self, header: Header, asked_ns: int) -> None:
        if environment.must_wait() or self.rule.get("wait") or self.rule.get("block_on_failure"):
            self._wait(header, asked_ns)
        if self.rule.get("block_on_failure"):
            self._remember(blocked=False)

    def _stays_deleted(self) -> bool:
        """Only a compaction brings a session back, and one may be waiting in the spool."""
        if self.event.name == PRE_COMPACT or spool.waiting(self.session):
            return False
        from archiver.state.decisions import Decisions

        return Decisions(self.session).is_deleted

    @property
    def _has_late_rows(self) -> bool:
        is_automatic = self.event.name == PRE_COMPACT and self.event.trigger == "auto"
        return is_automatic and self.hook.flushes_late

    def _hand_over(self, lock: int, compacted: int, own_url: EnvironmentUrl | None) -> None:
        own = [f"--own={own_url.id}"] if own_url else []
        if self._has_late_rows and native.CAN_HAND_OVER_FILES:
            # The client has rows still to flush. The worker takes the lock, and waits for them.
            spool.start_worker(
                *own, "--late", str(lock), str(compacted), hand_over=(lock, compacted)
            )
        else:
            spool.start_worker(*own)

    def _remember(self, **values: object) -> None:
        try:
            memory = hook_memory.HookMemory(self.session)
            vars(memory).update(values)
            memory.save()
        except OSError:
            pass  # the transcript is saved, and that is what the exit code reports

    def _open_files(self, transcript: str) -> dict[str, int]:
        """Open the transcript and, last, the file of the subagent that is compacting."""
        stem = names.file_stem(self.event.session_id, self.session)
        files = {stem + ".jsonl": disk.open_regular(transcript)}
        if self.event.agent_id and (found := self.hook.subagent_file(self.event, transcript)):
            name, path = found
            files[names.sidecar_path(stem, name)] = disk.open_regular(path)
        return files

    def _header(
        self, transcript: str, project: str | None, own_url: EnvironmentUrl | None
    ) -> Header:
        given, policy = self.event, self.policy
        return Header(
            agent=self.agent,
            session_id=given.session_id,
            transcript_path=transcript,
            user=policy.user,
            project=project,
            hook_folder=given.project,
            time=time.time_ns(),
            capture_id=new_capture_id(),
            event=given.name,
            trigger=given.trigger,
            cwd=given.cwd,
            agent_id=given.agent_id,
            custom_instructions=given.custom_instructions,
            figures=given.figures,
            destinations=[*policy.destinations, *([own_url.id] if own_url else [])],
            environment_url=own_url.storable_url if own_url else None,
            is_awaited=environment.must_wait(),
            awaits_late_rows=self._has_late_rows and not native.CAN_HAND_OVER_FILES,
            secrets=fingerprints.of_environment(),
            pinned_user=environment.user(),
        )
