"""What the settings decide about a session, in a form that the hook can load at no cost.

Parsing TOML would add half to the hook's time, so a digest of the file is kept until it changes.
"""

import os

from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings import environment, projects
from archiver.settings.environment import EnvironmentUrl
from archiver.state import home
from archiver.system import disk, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from archiver.settings.digest import DestinationDigest, Digest, RuleDigest

DEFAULT_RECALL_CHARS = 2000
DIGEST_VERSION = 3
"""Raise it whenever the digest's shape or meaning changes."""
_MAX_CONFIG_SIZE = 1 << 20
_DIGEST = ("state", "policy")
_NO_SETTINGS: Digest = {
    "user": None,
    "exclude": [],
    "recall_chars": DEFAULT_RECALL_CHARS,
    "rules": [],
    "destinations": {},
    "error": None,
    "intended": [],
}


def config_path() -> str:
    return home.path("config.toml")


def system_config_path() -> str:
    return os.environ.get("ARCHIVER_SYSTEM_CONFIG") or os.path.join(
        native.system_settings_folder("archiver"), "config.toml"
    )


def _read_config(path: str) -> bytes:
    try:
        data = disk.read_file(path, _MAX_CONFIG_SIZE + 1)
    except FileNotFoundError:
        if os.path.islink(path):
            raise ArchiverError(f"{path}: it is a link to a file that is not there") from None
        return b""
    if len(data) > _MAX_CONFIG_SIZE:
        raise ArchiverError(f"{path}: it is over the limit of 1 MiB")
    return data


def _checksum(files: dict[str, bytes], digest: object) -> str:
    """Return what matches only this release's digest of these settings, as it was written."""
    return keys.digest([f"{DIGEST_VERSION} {[*files.values()]!a} {digest!a}".encode()])


def _digest_of(files: dict[str, bytes]) -> Digest:
    stored: Any = home.load(*_DIGEST)
    if not any(files.values()) and not stored:
        return _NO_SETTINGS
    current: Digest = stored
    if stored.pop("checksum", None) == _checksum(files, stored):
        return current

    from archiver.settings import digest

    current = digest.of_files(files, stored)
    try:
        home.save({**current, "checksum": _checksum(files, current)}, *_DIGEST)
    except OSError:
        pass  # the next process works it out again
    return current


class Policy:
    """The settings as they are now or, while config.toml is broken, as they last were."""

    def __init__(self) -> None:
        # By path, the system's settings and then the user's own.
        self.files: dict[str, bytes] = {}
        try:
            self.files = {
                path: _read_config(path) for path in (system_config_path(), config_path())
            }
        except (ArchiverError, OSError) as error:
            from archiver.settings import digest

            self._digest = digest.salvage(home.load(*_DIGEST))
            self._digest["error"] = describe(error)
        else:
            self._digest = _digest_of(self.files)

    @property
    def error(self) -> str | None:
        """Return what is wrong with config.toml. The rest is then from its last valid state."""
        if cause := self._digest["error"]:
            return f"{cause} (nothing is uploaded until this is mended)"
        return None

    @property
    def user(self) -> str:
        return self.chosen_user or native.login_name()

    @property
    def chosen_user(self) -> str | None:
        """The user's name, unless it is only their login's."""
        return environment.user() or self._digest["user"]

    @property
    def exclude(self) -> list[str]:
        return self._digest["exclude"] + self._digest["intended"]

    @property
    def destinations(self) -> dict[str, DestinationDigest]:
        """By id, the destinations in the settings that are sent snapshots."""
        return self._digest["destinations"]

    def first_excluded(self, folders: Iterable[str | None]) -> str | None:
        return next((folder for folder in folders if projects.excluded(folder, self.exclude)), None)

    def environment_url(self, project: str | None = None) -> EnvironmentUrl | None:
        """Return ARCHIVER_URL, unless the settings have that URL and say how to treat it."""
        url = environment.url()
        known = {entry["url_hash"] for entry in self.destinations.values()}
        return EnvironmentUrl(url, project) if url and keys.short_hash(url) not in known else None

    def may_wait(self, trigger: str | None) -> bool:
        """Tell whether any rule could hold up this compaction, before its usage is worked out."""
        return any(rule["wait"] or rule["block_on_failure"] for rule in self._rules_for(trigger))

    def rule(self, trigger: str | None, usage_percent: float | None) -> RuleDigest:
        """Return the first rule that matches; an empty one if none does."""
        for rule in self._rules_for(trigger):
            threshold = rule["min_usage_percent"]
            if threshold is None or (usage_percent is not None and usage_percent >= threshold):
                return rule
        return {}

    def recall_chars(self, trigger: str | None, usage_percent: float | None) -> int:
        chars = self.rule(trigger, usage_percent).get("recall_chars")
        return self._digest["recall_chars"] if chars is None else chars

    def _rules_for(self, trigger: str | None) -> list[RuleDigest]:
        return [rule for rule in self._digest["rules"] if rule["trigger"] in (None, trigger)]
