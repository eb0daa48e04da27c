"""The detached process that a hook leaves behind: it seals, pushes, and exits."""

import argparse
import os
import time

from archiver.capture import save, seal, spool, tickets
from archiver.claude import paths
from archiver.errors import ArchiverError, describe
from archiver.plugin_host import stray_output
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import home, problems
from archiver.system import posix
from archiver.system.threads import Background
from archiver.transfer import destinations, push

LATE_ROWS_SECONDS = 0.3


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--late", type=int, nargs=2, help="descriptors: the ticket, the transcript")
    parser.add_argument("--own", help="the id of the hook's own ARCHIVER_URL")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--except", dest="except_session")
    arguments = parser.parse_args()
    posix.close_inherited(keep=arguments.late or ())
    _leave_project()
    stray_output.divert()
    try:
        work(arguments.late, arguments.own, arguments.sweep, arguments.except_session)
    except Exception as error:
        problems.report(problems.HOOK, f"the worker failed: {describe(error)}")


def _leave_project() -> None:
    """The project's folder may be removed or unmounted while this process runs."""
    os.environ["ARCHIVER_HOME"] = home.path()
    os.environ["CLAUDE_CONFIG_DIR"] = paths.config_folder()
    if url := environment.url():
        os.environ[environment.URL_VARIABLE] = url
    os.chdir("/")


def work(late: list[int] | None, own: str | None, sweep: bool, except_session: str | None) -> None:
    policy = Policy()

    def pushes() -> dict[str, push.Push]:
        return {
            destination.id: push.Push(destination, policy, trust_environment=destination.id == own)
            for destination in destinations.to_push(policy)
        }

    # Loading a cloud's library is most of an upload's time, so it overlaps the wait and the seal.
    early = pushes() if spool.waiting() else {}
    for each in early.values():
        Background(each.warm_up)
    if late:
        _wait_for_late_rows(*late)
    seal.seal_waiting()
    if sweep and not policy.error:
        _sweep(policy, except_session)
    owed = [each for each in (pushes() | early).values() if each.queue.owed()]
    running = [Background(each.keep_trying) for each in owed]
    settings_held = [each.result() for each in running]
    if not all(settings_held):
        spool.start_worker()


def _wait_for_late_rows(ticket: int, transcript: int) -> None:
    try:
        written = os.fstat(ticket).st_mtime
        time.sleep(min(max(written + LATE_ROWS_SECONDS - time.time(), 0), LATE_ROWS_SECONDS))
        tickets.add_late_rows(ticket, transcript)
    except (ArchiverError, OSError) as error:
        home.log(f"rows flushed after a hook were left for the next snapshot: {describe(error)}")
    finally:
        os.close(ticket)
        os.close(transcript)


def _sweep(policy: Policy, except_session: str | None) -> None:
    with home.lock("sweep", wait=False) as is_only_sweep:
        if is_only_sweep:
            failures = save.Saver(policy).sweep(except_session, save.IDLE_NS).failures
            if failures:
                problems.report(problems.SWEEP, failures[0])
            else:
                problems.clear(problems.SWEEP)


if __name__ == "__main__":
    main()
    os._exit(0)  # a plugin's stray thread must not keep the worker alive
