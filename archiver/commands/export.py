"""`archiver export`"""

from contextlib import closing
from typing import Any

import click

from archiver.commands import options, output
from archiver.format import keys
from archiver.format.archive import LOCAL
from archiver.plugin_host import installing
from archiver.plugin_host.guard import GuardedStorage
from archiver.reading.reader import Reader
from archiver.settings.environment import normal_url
from archiver.settings.schema import DestinationSettings
from archiver.system.text import count, without_credentials


@click.command("export", cls=output.Command)
@click.argument("target", metavar="FOLDER_OR_URL")
@options.target_options
@options.user
@options.with_reader(default=LOCAL)
def command(reader: Reader, target: str, target_options: Any, user: str | None) -> None:
    """Write sessions, messages and compactions as masked Parquet tables.

    A second run writes only what has changed, and removes what has left the archive.
    """
    installing.require_extra("parquet", "pyarrow")
    from archiver.upkeep.export.exporting import Export

    [source], shown = reader.archives, without_credentials(target)
    settings = DestinationSettings(url=normal_url(target), options=dict(target_options))
    with closing(GuardedStorage(shown, settings)) as storage:
        outcome = Export(source, storage).run(keys.name_of(user) if user else "")
    output.tell_if_confined(source)
    output.say(
        f"{shown} has {count(outcome.total, 'session')}; {len(outcome.written):,} were written."
    )
    output.fail_if_any(outcome.faults)
