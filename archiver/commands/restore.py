"""`archiver restore`"""

import os
from dataclasses import replace

import click

from archiver.commands import options, output
from archiver.errors import ArchiverError, StorageError, describe
from archiver.reading.listing import Filters
from archiver.reading.reader import Reader
from archiver.settings.policy import Policy
from archiver.system import paths, progress, shells
from archiver.system.text import count


@click.command("restore", cls=output.Command)
@options.ref_argument(required=False)
@click.option(
    "--cwd", metavar="DIR", type=click.Path(file_okay=False), help="Resume in this folder."
)
@options.compaction
@click.option("--fork", is_flag=True, help="Give it a new session id.")
@click.option(
    "--all", "everything", is_flag=True, help="Each of your sessions that the agent lacks."
)
@options.with_filters
@options.with_reader()
def command(
    reader: Reader,
    ref: str | None,
    cwd: str | None,
    compaction: int | None,
    fork: bool,
    everything: bool,
    filters: Filters,
) -> None:
    """Put a session back, and print the command that resumes it.

    It goes to its own project if that is on this machine, and else to this folder. Nothing newer
    is overwritten: the session then gets a new id.
    """
    if everything and not (ref or cwd or compaction or fork):
        _restore_all(reader, replace(filters, user=filters.user or Policy().user))
    elif ref and not (everything or filters):
        _restore_one(reader, ref, cwd, compaction, fork)
    else:
        raise click.UsageError("give a REF, or else --all, which takes only the filters")


def _restore_one(
    reader: Reader, ref: str, cwd: str | None, compaction: int | None, fork: bool
) -> None:
    from archiver.upkeep import restore

    session = reader.session(ref)
    own = session.newest.manifest.project or ""
    is_here = paths.is_on_this_machine(own) and os.path.isdir(own)
    project = os.path.realpath(cwd or (own if is_here else "."))
    restored = restore.restore(reader, session, project, compaction, fork)
    os.makedirs(project, exist_ok=True)
    reader.tell_of_copy(session, whole_history=bool(compaction))
    for path in restored.kept:
        output.warn(f"{path} differs from the one in the snapshot, and is left as it is")
    forked = f", under a new id, since {restored.why_forked}" if restored.why_forked else ""
    output.inform(f"Restored to {restored.transcript}{forked}. Resume it with:")
    output.say(shells.of_user().in_folder(project, restored.command))


def _restore_all(reader: Reader, filters: Filters) -> None:
    from archiver.upkeep import restore

    sessions = reader.every_session(filters)
    restored, masked, present, absent_projects, faults = 0, 0, 0, set(), []
    with progress.bar("restoring", len(sessions), " sessions") as advance:
        for session in sessions:
            try:
                if restore.restore_if_absent(reader, session):
                    manifest = session.newest.manifest
                    restored += 1
                    if manifest.masked:
                        masked += 1
                    if not os.path.isdir(manifest.project or ""):
                        absent_projects.add(manifest.project)
                else:
                    present += 1
            except StorageError:
                raise
            except ArchiverError as error:
                faults.append(f"{session.ref} was not restored: {describe(error)}")
            advance(1)
    here = f"; {present:,} already here" if present else ""
    output.say(f"Restored {count(restored, 'session')} of {filters.user}{here}.")
    if masked:
        output.inform(f"{masked:,} of them are copies with secrets masked.")
    if absent_projects:
        output.inform(
            f"{count(len(absent_projects), 'project folder')} must be made again at the same path, "
            "for the agent to list those sessions."
        )
    output.fail_if_any(faults + [f"{name} could not be read" for name in reader.failures])
