"""Loading and editing the destinations in config.toml."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from archiver.errors import ArchiverError
from archiver.settings import schema
from archiver.settings.policy import Policy, config_path
from archiver.settings.schema import DestinationSettings
from archiver.state import home
from archiver.system import posix


def valid_policy() -> Policy:
    policy = Policy()
    if policy.error:
        raise ArchiverError(policy.error)
    return policy


def destinations(policy: Policy) -> dict[str, DestinationSettings]:
    return schema.parse(policy.config).destinations


def set_destination(name: str, destination: DestinationSettings) -> None:
    import tomlkit

    defaults = msgspec.structs.asdict(DestinationSettings(url=""))
    with _editing() as document:
        tables = document.setdefault("destinations", tomlkit.table(is_super_table=True))
        table = tables.setdefault(name, {})
        for setting, value in msgspec.structs.asdict(destination).items():
            if value == defaults[setting]:
                table.pop(setting, None)
            elif table.get(setting) != value:
                inline = tomlkit.inline_table()
                inline.update(value if isinstance(value, dict) else {})
                table[setting] = inline if isinstance(value, dict) else value


def remove_destination(name: str) -> None:
    with _editing() as document:
        del document["destinations"][name]


@contextmanager
def _editing() -> Iterator[Any]:
    """Change the file, keeping its comments and order, and only if the result is valid."""
    import tomlkit

    with home.lock("config"):
        document = tomlkit.parse(valid_policy().config.decode("utf-8-sig"))
        yield document
        data = tomlkit.dumps(document).encode()
        schema.parse(data)
        posix.write_file(os.path.realpath(config_path()), [data])
        Policy()  # a new destination counts from now
