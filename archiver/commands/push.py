"""`archiver push`"""

from collections import Counter
from typing import TYPE_CHECKING

import click

from archiver.commands import output
from archiver.errors import describe
from archiver.settings import config
from archiver.settings.policy import Policy
from archiver.state import problems, store
from archiver.system import progress
from archiver.system.text import count
from archiver.transfer import queues

if TYPE_CHECKING:
    from archiver.transfer.destinations import Destination
    from archiver.transfer.permission import Hold
    from archiver.transfer.sending import PushOutcome


@click.command("push", cls=output.Command)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also send the history from before each destination was added.",
)
def command(everything: bool) -> None:
    """Upload what destinations are owed, and wait for it.

    Exits 0 when nothing is owed.
    """
    from archiver.transfer import queueing

    policy = config.valid_policy()
    if everything:
        for destination in queueing.history_destinations(policy):
            held = queueing.queue_history(destination, policy, store.every_session())
            _tell_of_held(destination.name, held)
    push_owed(policy)


def push_owed(policy: Policy) -> None:
    """Empty every queue. Exit 1 if anything is still owed."""
    from archiver.transfer import destinations

    all_sent = push_to(destinations.to_push(policy), policy)
    stranded = destinations.stranded(policy)
    for queue in stranded:
        output.warn(destinations.describe_stranded(queue, policy))
    if not all_sent or stranded or problems.Problem(problems.SPOOL).message:
        raise click.exceptions.Exit(1)


def push_to(places: list[Destination], policy: Policy) -> bool:
    """Push, say how it went, and tell whether these destinations are now owed nothing."""
    from archiver.transfer import push

    pushes = [push.Push(destination, policy, trust_environment=True) for destination in places]
    with progress.bar("pushing", sum(p.queue.count() for p in pushes), " snapshots") as advance:
        push.push_all(pushes, advance)
    for each in pushes:
        _tell(each.destination.name, each.outcome, each.queue.count())
    if not pushes and not queues.owed_sessions():
        output.say("Nothing is owed.")
    return not any(each.outcome.failure for each in pushes)


def _tell(name: str, outcome: PushOutcome, still_owed: int) -> None:
    from archiver.transfer import exposure

    for message in outcome.vanished:
        output.warn(message)
    _tell_of_held(name, Counter(outcome.held.values()))
    if outcome.exposed:
        output.warn(exposure.describe(count(len(outcome.exposed), "session"), name))
    if outcome.failure:
        output.warn(f"{count(still_owed, 'snapshot')} still owed: {describe(outcome.failure)}")
    if outcome.sent:
        output.say(f"{name}: sent {count(outcome.sent, 'snapshot')}.")
    elif not outcome.failure:
        output.say(f"{name}: nothing is owed.")


def _tell_of_held(name: str, held: Counter[Hold]) -> None:
    from archiver.transfer import queueing

    if held:
        output.say(
            f"{name}: held back {count(held.total(), 'session')}: {queueing.describe(held)}."
        )
