"""Boiling config.toml down to what the hook needs. `policy` keeps the result."""

import os
import time
from typing import Any, TypedDict

import msgspec

from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.settings import schema
from archiver.settings.environment import place_of
from archiver.system import native

_DEFAULTS = schema.Settings()


class RuleDigest(TypedDict, total=False):
    """A `schema.Rule`, as the hook gets it."""

    trigger: str | None
    min_usage_percent: float | None
    wait: bool
    block_on_failure: bool
    recall_chars: int | None


class DestinationDigest(TypedDict):
    """It holds no URL and no option, since those may be credentials."""

    name: str
    place: str
    url_hash: str
    projects: list[str] | None
    since: int
    """When the destination was added, or else a later time."""


class Digest(TypedDict):
    """The last settings that were valid, and what is wrong with the file now."""

    user: str | None
    exclude: list[str]
    recall_chars: int
    rules: list[RuleDigest]
    destinations: dict[str, DestinationDigest]
    error: str | None
    intended: list[str]
    """What the broken file seems meant to exclude."""


def of_files(files: dict[str, bytes], earlier: dict[str, Any]) -> Digest:
    """Digest the settings. `earlier` is the last digest, which any release may have written."""
    before = salvage(earlier)
    try:
        settings = schema.parse_files(files)
    except ArchiverError as error:
        before["error"] = str(error)
        before["intended"] = schema.intended_exclusions(b"\n".join(files.values()))
        return before
    destinations: dict[str, DestinationDigest] = {}
    edited = max((_last_edited(path) for path, data in files.items() if data), default=0)
    for name, destination in settings.destinations.items():
        if destination.read_only:
            continue
        known = before["destinations"].get(destination.id(name))
        destinations[destination.id(name)] = {
            "name": name,
            "place": place_of(destination.url),
            "url_hash": keys.short_hash(destination.url),
            "projects": destination.projects,
            "since": known["since"] if known else edited,
        }
    return {
        "user": settings.user,
        "exclude": settings.exclude,
        "recall_chars": settings.recall_chars,
        "rules": msgspec.to_builtins(settings.rules),
        "destinations": destinations,
        "error": None,
        "intended": [],
    }


def salvage(earlier: dict[str, Any]) -> Digest:
    """Return each part of a digest that has the shape that this release expects."""

    def part(value: object, kind: Any, default: Any) -> Any:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            return default

    destinations = {}
    for identifier, entry in part(earlier.get("destinations"), dict[str, Any], {}).items():
        fields = part(entry, dict[str, Any], {})
        fields = {"name": "", "place": fields.get("url_hash")} | fields
        if destination := part(fields, DestinationDigest, None):
            destinations[identifier] = destination
    return {
        "user": part(earlier.get("user"), str, None),
        "exclude": part(earlier.get("exclude"), list[str], []),
        "recall_chars": part(earlier.get("recall_chars"), int, _DEFAULTS.recall_chars),
        "rules": msgspec.to_builtins(part(earlier.get("rules"), list[schema.Rule], [])),
        "destinations": destinations,
        "error": None,
        "intended": part(earlier.get("intended"), list[str], []),
    }


def _last_edited(path: str) -> int:
    _, _, changed = native.size_and_times(path)
    linked = os.lstat(path).st_ctime_ns
    return min(max(changed, linked), time.time_ns())
