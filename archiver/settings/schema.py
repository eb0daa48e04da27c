"""The settings in config.toml, and every way in which they can be wrong."""

import re
import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from archiver.agents.hook import MAX_RECALL_CHARS
from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.archive import LOCAL
from archiver.format.encryption import Cipher
from archiver.settings import projects
from archiver.settings.environment import URL_VARIABLE, normal_url
from archiver.settings.policy import DEFAULT_RECALL_CHARS

RecallChars = Annotated[int, msgspec.Meta(ge=0, le=MAX_RECALL_CHARS)]
_BACKSLASH_ADVICE = "in double quotes a backslash is an escape, so put a path in 'single quotes'"
_LISTS = ("exclude", "projects", "mask_patterns", "recipients", "identity")
ADDED_UP = ("exclude", "mask_patterns", "recipients", "identity")
"""The user's own lists add to these in the system's settings, and take nothing away."""


class DestinationSettings(msgspec.Struct, kw_only=True):
    """A [destinations.NAME] table."""

    url: str
    projects: list[str] | None = None
    options: dict[str, Any] = {}
    mask_secrets: bool = True
    mask_patterns: list[str] = []
    recipients: list[str] = []
    identity: list[str] = []
    write_only: bool = False
    read_only: bool = False
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 15

    def id(self, name: str) -> str:
        """Return what tells this destination from every other, past or present."""
        return keys.short_hash(name, self.url, *sorted(self.recipients), length=16)


class Rule(msgspec.Struct):
    """A [[rules]] table."""

    trigger: Literal["auto", "manual"] | None = None
    min_usage_percent: Annotated[float, msgspec.Meta(ge=0)] | None = None
    wait: bool = False
    block_on_failure: bool = False
    recall_chars: RecallChars | None = None


class Settings(msgspec.Struct):
    """All of the settings."""

    user: Annotated[str, msgspec.Meta(min_length=1, max_length=256)] | None = None
    exclude: list[str] = []
    recall_chars: RecallChars = DEFAULT_RECALL_CHARS
    destinations: dict[str, DestinationSettings] = {}
    rules: list[Rule] = []


def parse(data: bytes, under: Settings | None = None) -> Settings:
    """Return a file's settings, on top of any others, or raise an error that names a fault."""
    values, beneath = _parse_toml(data), msgspec.to_builtins(under or Settings())
    _tidy(values, Settings, "at the top level")
    tables = values.get("destinations")
    if isinstance(tables, dict):
        for name, table in tables.items():
            _tidy(table, DestinationSettings, f"in [destinations.{name}]")
            if _is_same_place(table, known := beneath["destinations"].get(name)):
                table = _on_top(table, known)
            tables[name] = _convert(table, DestinationSettings, f"[destinations.{name}]: ")
    if isinstance(values.get("rules"), list):
        for rule in values["rules"]:
            _tidy(rule, Rule, "in [[rules]]")
    settings: Settings = _convert(_on_top(values, beneath), Settings, "")
    _check_patterns("exclude", settings.exclude)
    for name, destination in settings.destinations.items():
        try:
            check_destination(name, destination)
        except ArchiverError as error:
            raise ArchiverError(f"[destinations.{name}]: {error}") from None
    return settings


def parse_files(files: dict[str, bytes]) -> Settings:
    """Return the settings of some files, by path, each on top of the one before."""
    settings = Settings()
    for path, data in files.items():
        try:
            settings = parse(data, settings)
        except ArchiverError as error:
            raise ArchiverError(f"{path}: {error}") from None
    return settings


def _is_same_place(table: object, known: dict[str, Any] | None) -> bool:
    if not isinstance(table, dict) or not known:
        return False
    return bool(normal_url(str(table.get("url", known["url"]))) == known["url"])


def _on_top(values: dict[str, Any], beneath: dict[str, Any]) -> dict[str, Any]:
    merged = beneath | values
    for name, value in values.items():
        if name in ADDED_UP and isinstance(value, list):
            merged[name] = beneath[name] + [each for each in value if each not in beneath[name]]
        elif name == "rules" and isinstance(value, list):
            merged[name] = value + beneath[name]
        elif name in ("destinations", "options") and isinstance(value, dict):
            merged[name] = beneath[name] | value
    return merged


def check_destination(name: str, destination: DestinationSettings) -> None:
    """Refuse a destination that could not work, and put its URL in normal form."""
    if name in (LOCAL, URL_VARIABLE) or not re.fullmatch(r"\w[\w. -]{0,63}", name):
        raise ArchiverError(f"a destination cannot be named {name!r}; try a word such as 'team'")
    _refuse_escapes("url", destination.url.strip())
    if not re.match(r"[A-Za-z][\w+.-]*:|[/~\\]", destination.url.strip()):
        raise ArchiverError("the url must start with a scheme such as s3://, or be a full path")
    destination.url = normal_url(destination.url)
    _check_patterns("projects", destination.projects or [])
    if destination.mask_patterns:
        from archiver.settings import patterns

        for pattern in destination.mask_patterns:
            patterns.compiled(pattern)
    Cipher(destination.recipients)
    if any("AGE-SECRET-KEY-" in path for path in destination.identity):
        raise ArchiverError("identity must be the path of the key's file, not the key")


def intended_exclusions(data: bytes) -> list[str]:
    """Return what a broken file seems meant to exclude, even misspelt or in the wrong table."""
    found = []
    for statement in re.findall(rb"(?im)^\s*\w+\s*=\s*(?:\[[^\]]*|.*)", data):
        name, _, value = statement.decode("utf-8", "replace").partition("=")
        if _nearest(name.strip(), ["exclude", "projects"]) == "exclude":
            found += re.findall(r"""["'“‘]((?:[/~*\\]|[A-Za-z]:)[^"'”’\n]*)""", value)
    return found


def _parse_toml(data: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ArchiverError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        is_escape = re.search("(?i)escaped|hex value", str(error))
        raise ArchiverError(f"{error}; {_BACKSLASH_ADVICE}" if is_escape else str(error)) from None


def _convert(values: object, kind: type, place: str) -> Any:
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise ArchiverError(place + str(error).replace("`$.", "`")) from None


def _tidy(table: object, kind: type[msgspec.Struct], place: str) -> None:
    """Refuse unknown names, and accept what has only one possible meaning."""
    if not isinstance(table, dict):
        return
    for name, value in table.items():
        if name not in kind.__struct_fields__:
            raise ArchiverError(f"unknown setting {name!r} {place}; {_advice(name, kind)}")
        if name in _LISTS and isinstance(value, str):
            table[name] = [value]
        if name == "trigger" and isinstance(value, str):
            table[name] = value.lower()
    options = table.get("options")
    if isinstance(options, dict):
        for name in options:
            # In the options, a plugin could swallow one of these and leave it without effect.
            if name in ("exclude", "projects", "mask_patterns", "mask_secrets", "recipients"):
                raise ArchiverError(f"{name!r} {place} is among the options; move it out of them")


def _advice(name: str, kind: type[msgspec.Struct]) -> str:
    for other, place in _places():
        if name in other.__struct_fields__:
            return f"it belongs {place}"
    if nearest := _nearest(name, kind.__struct_fields__):
        return f"did you mean {nearest!r}?"
    return "the settings there are " + ", ".join(kind.__struct_fields__)


def _places() -> Iterator[tuple[type[msgspec.Struct], str]]:
    yield Settings, "at the top of the file, above every [table]"
    yield DestinationSettings, "under a [destinations.NAME] line"
    yield Rule, "under a [[rules]] line"


def _nearest(name: str, known: list[str] | tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(name.lower(), known, n=1, cutoff=0.55)), None)


def _check_patterns(setting: str, patterns: list[str]) -> None:
    for pattern in patterns:
        _refuse_escapes(setting, pattern)
        if not projects.is_pattern(pattern):
            raise ArchiverError(
                f"{pattern!r} in {setting} matches nothing; start it with /, a drive, ~/ or *"
            )


def _refuse_escapes(setting: str, path: str) -> None:
    if re.search("[\b\t\n\f\r\x1b]", path):
        raise ArchiverError(f"{path!r} in {setting} has a control character; {_BACKSLASH_ADVICE}")
