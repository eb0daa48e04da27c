"""`archiver restore`"""

import os
import shlex

import click

from archiver.commands import options, output
from archiver.reading.reader import Reader


@click.command("restore", cls=output.Command)
@options.ref_argument()
@click.option(
    "--cwd", metavar="DIR", type=click.Path(file_okay=False), help="Resume in this folder."
)
@options.compaction
@click.option("--fork", is_flag=True, help="Give it a new session id.")
@options.with_reader()
def command(reader: Reader, ref: str, cwd: str | None, compaction: int | None, fork: bool) -> None:
    """Put a session back, and print the command that resumes it.

    It goes to its own project if that is on this machine, and else to this folder. Nothing newer
    is overwritten: the session then gets a new id.
    """
    from archiver.upkeep import restore

    session = reader.session(ref)
    own = session.newest.manifest.project or ""
    project = os.path.realpath(
        cwd or (own if os.path.isabs(own) and own.isprintable() and os.path.isdir(own) else ".")
    )
    restored = restore.restore(reader, session, project, compaction, fork)
    os.makedirs(project, exist_ok=True)
    reader.tell_of_copy(session, whole_history=bool(compaction))
    for path in restored.kept:
        output.warn(f"{path} differs from the one in the snapshot, and is left as it is")
    forked = f", under a new id, since {restored.why_forked}" if restored.why_forked else ""
    output.note(f"Restored to {restored.transcript}{forked}. Resume it with:")
    output.say(f"cd {shlex.quote(project)} && {restored.command}")
