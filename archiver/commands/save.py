"""`archiver save`"""

from typing import TYPE_CHECKING

import click

from archiver.capture import spool
from archiver.commands import output
from archiver.settings import config
from archiver.settings.policy import must_wait
from archiver.state import problems
from archiver.system.text import count
from archiver.transfer import queues

if TYPE_CHECKING:
    from archiver.capture.save import Outcome


@click.command("save", cls=output.Command)
@click.argument("paths", nargs=-1, type=click.Path())
def command(paths: tuple[str, ...]) -> None:
    """Save the transcripts in PATHS, or all on this machine.

    A file named SESSION-MILLISECONDS.jsonl is taken as that session at that time.
    """
    from archiver.capture.save import Saver

    policy = config.valid_policy()
    saver = Saver(policy, with_extra_url=True)
    outcome = saver.save(paths) if paths else saver.sweep()
    if not paths and not outcome.failures:
        problems.clear(problems.SWEEP)
    if must_wait():
        from archiver.commands import push

        push.push_owed(policy)
    elif any(box.owed() for box in queues.every()):
        spool.start_worker(f"--own={policy.extra_id()}")
    report(outcome)


def report(outcome: "Outcome") -> None:
    others = {
        "unchanged": outcome.unchanged,
        "excluded": outcome.excluded,
        "deleted earlier": outcome.deleted,
    }
    details = "".join(f", {number:,} {why}" for why, number in others.items() if number)
    output.say(f"Saved {count(outcome.saved, 'snapshot')}{details}.")
    for failure in outcome.failures:
        output.warn(failure)
    if outcome.failures:
        raise click.exceptions.Exit(1)
