"""Loading and editing the destinations in config.toml."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from archiver.errors import ArchiverError
from archiver.settings import schema
from archiver.settings.policy import Policy, config_path, system_config_path
from archiver.settings.schema import DestinationSettings
from archiver.state import home
from archiver.system import disk


def valid_policy() -> Policy:
    policy = Policy()
    if policy.error:
        raise ArchiverError(policy.error)
    return policy


def destinations(policy: Policy) -> dict[str, DestinationSettings]:
    return schema.parse_files(policy.files).destinations


def system_destinations(policy: Policy) -> dict[str, DestinationSettings]:
    return schema.parse(policy.files[system_config_path()]).destinations


def set_destination(name: str, destination: DestinationSettings, user: str | None = None) -> None:
    """Write only what differs from the system's settings, so that their later changes apply."""
    import tomlkit

    beneath = system_destinations(valid_policy()).get(name)
    if not beneath or beneath.url != destination.url:
        beneath = DestinationSettings(url="")
    with _editing() as document:
        if user:
            document["user"] = user
        tables = document.setdefault("destinations", tomlkit.table(is_super_table=True))
        table = tables.setdefault(name, {})
        for setting in destination.__struct_fields__:
            value = _own_part(setting, getattr(destination, setting), getattr(beneath, setting))
            if value is None:
                table.pop(setting, None)
            elif isinstance(value, dict) and table.get(setting) != value:
                table[setting] = tomlkit.inline_table()
                table[setting].update(value)
            elif table.get(setting) != value:
                table[setting] = value


def _own_part(setting: str, value: Any, beneath: Any) -> Any:
    if setting in schema.ADDED_UP:
        return [each for each in value if each not in beneath] or None
    if setting == "options":
        return {name: each for name, each in value.items() if beneath.get(name) != each} or None
    return None if value == beneath else value


def set_user(user: str) -> None:
    with _editing() as document:
        document["user"] = user


def remove_destination(name: str) -> None:
    if name in system_destinations(valid_policy()):
        raise ArchiverError(f"{name!r} is set for this whole machine, in {system_config_path()}")
    with _editing() as document:
        del document["destinations"][name]


@contextmanager
def _editing() -> Iterator[Any]:
    """Change the file, keeping its comments and order, and only if the result is valid."""
    import tomlkit

    with home.lock("config"):
        files = valid_policy().files
        document = tomlkit.parse(files[config_path()].decode("utf-8-sig"))
        yield document
        data = tomlkit.dumps(document).encode()
        schema.parse_files(files | {config_path(): data})
        disk.make_folder(home.path())
        disk.write_file(os.path.realpath(config_path()), [data])
        Policy()  # a new destination counts from now
