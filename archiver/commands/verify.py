"""`archiver verify`"""

from typing import TYPE_CHECKING

import click

from archiver import api
from archiver.commands import options, output
from archiver.errors import ArchiverError, describe
from archiver.reading.reader import Reader
from archiver.system.text import count

if TYPE_CHECKING:
    from archiver.upkeep.verify import Verdict


@click.command("verify", cls=output.Command)
@click.option(
    "--repair", is_flag=True, help="Rebuild the log, and replace bad segments from a sound copy."
)
@options.user
@options.with_reader()
def command(reader: Reader, repair: bool, user: str | None) -> None:
    """Read every snapshot back, and check it against its hashes.

    Exits 1 if anything is damaged or could not be checked.
    """
    from archiver.upkeep.verify import Verification

    sound = True
    with api.open_archive(warn=output.warn) as everywhere:
        for archive in reader.archives:
            others = [other for other in everywhere.archives if other.name != archive.name]
            try:
                verdict = Verification(archive, others, repair=repair).run(user)
            except (ArchiverError, OSError) as error:
                output.warn(f"{archive.name} could not be checked: {describe(error)}")
                sound = False
                continue
            output.tell_if_confined(archive)
            _tell(archive.name, verdict, repair=repair)
            sound = sound and not verdict.faults
    if not sound:
        raise click.exceptions.Exit(1)


def _tell(name: str, verdict: Verdict, *, repair: bool) -> None:
    for repaired in sorted(verdict.repairs):
        output.say(f"Repaired: {repaired}")
    for fault in sorted(verdict.faults):
        output.warn(fault)
    for key in sorted(verdict.unnamed):
        output.say(f"No manifest names segment {key} in {name}.")
    outcome = "all whole"
    if verdict.faults:
        outcome = count(len(verdict.faults), "fault") + ("" if repair else "; try --repair")
    checked = f"{count(verdict.snapshots, 'snapshot')}, {count(verdict.segments, 'segment')}"
    output.say(f"{name}: {checked}: {outcome}.")
