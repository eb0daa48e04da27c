"""`archiver push`"""

import click

from archiver.commands import output
from archiver.errors import describe
from archiver.settings import config
from archiver.settings.policy import Policy
from archiver.state import problems
from archiver.system import progress
from archiver.system.text import count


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
    from archiver.transfer import push

    policy = config.valid_policy()
    for target in push.history_targets(policy) if everything else ():
        push.owe_everything(target, policy)
    push_owed(policy)


def push_owed(policy: Policy) -> None:
    from archiver.transfer import push

    pushes = [push.Push(target, policy, trust_environment=True) for target in push.targets(policy)]
    owed = sum(each.target.box.count() for each in pushes)
    with progress.bar("pushing", owed, " snapshots") as advance:
        push.push_all(pushes, advance)
    for each in pushes:
        if each.failure:
            output.warn(
                f"{count(each.target.box.count(), 'snapshot')} still owed: {describe(each.failure)}"
            )
        if each.sent:
            output.say(f"{each.target.name}: sent {count(each.sent, 'snapshot')}.")
        elif not each.failure:
            output.say(f"{each.target.name}: nothing is owed.")
    if not pushes:
        output.say("Nothing is owed.")
    if any(each.failure for each in pushes) or problems.Problem(problems.SPOOL).message:
        raise click.exceptions.Exit(1)
