"""`archiver save`"""

from typing import TYPE_CHECKING

import click

from archiver.agents.contract import Agent
from archiver.capture import spool
from archiver.commands import options, output
from archiver.errors import ArchiverError
from archiver.plugin_host import agents
from archiver.settings import config, environment
from archiver.state import home, problems
from archiver.system.text import byte_size, count
from archiver.transfer import queues

if TYPE_CHECKING:
    from archiver.capture.batches import SaveOutcome


@click.command("save", cls=output.Command)
@click.argument("paths", nargs=-1, type=click.Path())
@options.agent("Save all of this agent's sessions, even if its hook is not installed.")
def command(paths: tuple[str, ...], agent: str | None) -> None:
    """Save the transcripts in PATHS, or all on this machine.

    A file named SESSION-MILLISECONDS.jsonl is taken as that session at that time.
    """
    from archiver.capture.save import Saver

    policy = config.valid_policy()
    own_url = policy.environment_url()
    saver = Saver(policy, own_url)
    if paths and agent:
        raise click.UsageError("give PATHS or --agent; a file's agent is told from what is in it")
    outcome = saver.save(paths) if paths else saver.sweep(_swept(agent))
    if not paths and not outcome.failures:
        problems.clear(problems.SWEEP)
    if environment.must_wait():
        from archiver.commands import push

        push.push_owed(policy)
    if outcome.has_saved or queues.owed_sessions():
        spool.start_worker(*([f"--own={own_url.id}"] if own_url else []))
    report(outcome)


def _swept(agent: str | None) -> list[Agent]:
    if agent:
        return agents.chosen(agent)
    return [*agents.chosen(None), *filter(is_wanted, agents.others())]


def is_wanted(agent: Agent) -> bool:
    """A bundled agent is saved once its hook is installed. A plugin with no hook always is."""
    try:
        file = agent.hook_file(None)
    except ArchiverError, OSError:  # `status` names the file
        return False
    return not file or any(each.is_registered for each in (file, *agent.managed_hook_files()))


def report(outcome: SaveOutcome) -> None:
    from archiver.capture.plan import Step

    steps = outcome.steps
    others = [f", {steps[s]:,} {s.value}" for s in Step if steps[s] and s is not Step.WRITE]
    output.say(f"Saved {count(steps[Step.WRITE], 'snapshot')}{''.join(others)}.")
    if outcome.has_saved:
        sizes = f"{byte_size(outcome.file_bytes)} of files take {byte_size(outcome.segment_bytes)}"
        output.say(f"Their {sizes} in {home.path('store')}.")
        output.say("Next, try `archiver sessions` or `archiver search WORDS`.")
    for failure in outcome.failures:
        output.warn(failure)
    if outcome.failures:
        raise click.exceptions.Exit(1)
