"""The detached process that a hook leaves behind: it seals, pushes, indexes and exits."""

import argparse
import os
from typing import TYPE_CHECKING

from archiver.capture import late_rows, save, seal, spool, tickets, turns
from archiver.capture.header import Header
from archiver.errors import describe
from archiver.plugin_host import agents, stray_output
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import home, problems, store
from archiver.system import native
from archiver.system.threads import Background
from archiver.transfer import destinations, queueing
from archiver.transfer.destinations import Destination

if TYPE_CHECKING:
    from archiver.transfer.push import Push


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--late", type=int, nargs=2, help="descriptors: the ticket, the transcript")
    parser.add_argument("--turn", help="the ticket of the turn that has just ended")
    parser.add_argument("--own", help="the id of the hook's own ARCHIVER_URL")
    parser.add_argument("--sweep", help="the agent whose other sessions are to be saved")
    parser.add_argument("--except", dest="except_session")
    parser.add_argument("--only-index", action="store_true")
    arguments = parser.parse_args()
    native.close_inherited(keep=arguments.late or ())
    _pin_settings()
    stray_output.divert()
    native.share_heaps()
    if arguments.only_index:
        _update_index()
        return
    try:
        worker = Worker(
            arguments.own, tickets.header_of(arguments.turn) if arguments.turn else None
        )
        worker.seal(arguments.late)
        if arguments.sweep:
            worker.sweep(arguments.sweep, arguments.except_session)
        os.chdir("/")  # an upload can take long, and the project's drive may be unmounted
        worker.push(also_index=True)
    except Exception as error:
        problems.report(problems.HOOK, f"the worker failed: {describe(error)}")


def _update_index() -> None:
    """Keep the local index current, so that no search has to wait for it."""
    from archiver.reading.index import updating

    native.lower_priority()
    try:
        updating.keep_current(store.open_store())
    except Exception as error:  # it is only a cache, and a search reports what is wrong
        home.log(f"the index was not updated: {describe(error)}")


def _pin_settings() -> None:
    """Make relative paths absolute, while this process is still in the project's folder."""
    os.environ["ARCHIVER_HOME"] = home.path()
    if url := environment.url():
        os.environ[environment.URL_VARIABLE] = url


class Worker:
    """The steps after a hook, in order."""

    def __init__(self, own: str | None = None, turn: Header | None = None) -> None:
        self._policy, self._own, self._turn = Policy(), own, turn
        self._pushes = _Pushes(self._policy, own)

    def seal(self, late: list[int] | None = None) -> None:
        # Loading a cloud's library is most of an upload's time, so it overlaps the sealing.
        if spool.waiting() and (not self._turn or self._turn.is_awaited):
            self._pushes.warm_up()
        if late:
            late_rows.add_from_open_file(*late)
        seal.seal_waiting()

    def sweep(self, agent: str, except_session: str | None) -> None:
        with home.lock("sweep", wait=False) as is_only_sweep:
            if not is_only_sweep or self._policy.error:
                return
            saver = save.Saver(self._policy)
            if failures := saver.sweep(
                [agents.named(agent)], except_session, save.IDLE_NS
            ).failures:
                problems.report(problems.SWEEP, failures[0])
            else:
                problems.clear(problems.SWEEP)

    def push(self, *, also_index: bool = False) -> None:
        running = self._pushes.start()
        if self._turn and turns.look_again(self._turn):
            seal.seal_waiting()
            running += _Pushes(self._policy, self._own).start()
        if also_index and running:
            spool.start_worker("--only-index")  # one process would hold the memory of both
        elif also_index:
            _update_index()
        settings_held = [each.result() for each in running]
        if not all(settings_held):
            spool.start_worker()


class _Pushes:
    """This worker's pushes. Masking and plugins are loaded only if something is due."""

    def __init__(self, policy: Policy, own: str | None) -> None:
        self._policy, self._own = policy, own
        self._made: dict[str, Push] = {}

    def warm_up(self) -> None:
        for destination in destinations.to_push(self._policy):
            Background(self._push_to(destination).warm_up)

    def start(self) -> list[Background[bool]]:
        due = (each for each in destinations.to_push(self._policy) if queueing.due(each.queue))
        return [Background(self._push_to(destination).keep_trying) for destination in due]

    def _push_to(self, destination: Destination) -> Push:
        from archiver.transfer.push import Push

        if destination.id not in self._made:
            is_own = destination.id == self._own
            self._made[destination.id] = Push(destination, self._policy, trust_environment=is_own)
        return self._made[destination.id]


if __name__ == "__main__":
    main()
    os._exit(0)  # a plugin's stray thread must not keep the worker alive
