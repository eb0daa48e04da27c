"""What the settings decide about a session, in a form that the hook can load at no cost.

Parsing TOML would add half to the hook's time, so a digest is kept until the file changes. The
digest also remembers when each destination was first seen, and the last settings that were valid.
It holds no URL and no option, since those may be credentials.
"""

from __future__ import annotations

import os
import time

from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings import projects
from archiver.state import home
from archiver.system import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

URL_VARIABLE = "ARCHIVER_URL"
DEFAULT_RECALL_CHARS = 2000
_MAX_CONFIG_SIZE = 1 << 20
_DIGEST = ("state", "policy")


def config_path() -> str:
    return home.path("config.toml")


def read_config() -> bytes:
    try:
        data = posix.read_file(config_path(), _MAX_CONFIG_SIZE + 1)
    except FileNotFoundError:
        if os.path.islink(config_path()):
            raise ArchiverError("it is a link to a file that is not there") from None
        return b""
    if len(data) > _MAX_CONFIG_SIZE:
        raise ArchiverError("it is over the limit of 1 MiB")
    return data


def normal_url(url: str) -> str:
    """Spell a URL one way, and a folder's path as a URL."""
    url = url.strip()
    scheme, colon, rest = url.partition(":")
    if not colon or "/" in scheme:
        return "file://" + os.path.abspath(os.path.expanduser(url)).replace("%", "%25")
    return f"{scheme.lower()}:{rest[:3]}{rest[3:].rstrip('/')}"


def environment_url() -> str | None:
    url = os.environ.get(URL_VARIABLE, "").strip()
    return normal_url(url) if url else None


def must_wait() -> bool:
    value = os.environ.get("ARCHIVER_WAIT", "").strip().lower()
    return value not in ("", "0", "false", "no", "off")


def environment_user() -> str | None:
    user = os.environ.get("ARCHIVER_USER", "")
    return user.encode("utf-8", "replace").decode().strip()[:256] or None


class Policy:
    def __init__(self) -> None:
        self._digest = home.load(*_DIGEST)
        try:
            self.config = read_config()
        except (ArchiverError, OSError) as error:
            self.config = b""
            self._digest["error"] = describe(error)
        else:
            if keys.digest([self.config]) != self._digest.get("config", keys.digest([])):
                self._refresh()

    def _refresh(self) -> None:
        from archiver.settings import schema

        try:
            settings = schema.parse(self.config)
        except ArchiverError as error:
            self._digest |= {
                "error": str(error),
                "intended": schema.intended_exclusions(self.config),
            }
        else:
            self._digest = self._digest_of(settings)
        self._digest["config"] = keys.digest([self.config])
        try:
            home.save(self._digest, *_DIGEST)
        except OSError:
            pass  # the next process works it out again

    def _digest_of(self, settings: Any) -> dict[str, Any]:
        import msgspec

        known = self._digest.get("destinations", {})
        destinations = {}
        for name, destination in settings.destinations.items():
            edited = max(os.stat(config_path()).st_ctime_ns, os.lstat(config_path()).st_ctime_ns)
            before = known.get(destination.id(name), {})
            destinations[destination.id(name)] = {
                "since": before.get("since", min(edited, time.time_ns())),
                "projects": destination.projects,
                "url_hash": keys.short_hash(destination.url),
            }
        return {
            "user": settings.user,
            "exclude": settings.exclude,
            "recall_chars": settings.recall_chars,
            "rules": msgspec.to_builtins(settings.rules),
            "destinations": destinations,
        }

    @property
    def error(self) -> str | None:
        """Return what is wrong with config.toml. The rest is then from its last valid state."""
        if cause := self._digest.get("error"):
            return f"{config_path()}: {cause} (nothing is uploaded until this is mended)"
        return None

    @property
    def user(self) -> str:
        return environment_user() or self._digest.get("user") or posix.login_name()

    def excludes(self, project: str | None) -> bool:
        patterns = self._digest.get("exclude", []) + self._digest.get("intended", [])
        return projects.excluded(project, patterns)

    def owed_to(self, project: str | None, changed_ns: int | None = None) -> list[str]:
        """Return the destinations that take a project's snapshot, changed then or else just now."""
        return [
            destination_id
            for destination_id, entry in self._digest.get("destinations", {}).items()
            if (entry["projects"] is None or projects.matches(project, entry["projects"]))
            and (changed_ns is None or changed_ns >= entry["since"])
            and not self.excludes(project)
        ]

    def extra_url(self) -> str | None:
        """Return ARCHIVER_URL, unless the settings have that URL and say how to treat it."""
        url = environment_url()
        known = {entry["url_hash"] for entry in self._digest.get("destinations", {}).values()}
        return url if url and keys.short_hash(url) not in known else None

    def extra_id(self, project: str | None = None) -> str | None:
        """Return the id of ARCHIVER_URL's destination. Each project has its own endpoint."""
        url = self.extra_url()
        return "env-" + keys.short_hash(url, project or "", length=12) if url else None

    def may_wait(self, trigger: str | None) -> bool:
        """Tell whether any rule could hold up this compaction, before its usage is worked out."""
        return any(rule["wait"] or rule["block_on_failure"] for rule in self._rules_for(trigger))

    def rule(self, trigger: str | None, usage_percent: float | None) -> dict[str, Any]:
        """Return the first rule that matches; an empty one if none does."""
        for rule in self._rules_for(trigger):
            threshold = rule["min_usage_percent"]
            if threshold is None or (usage_percent is not None and usage_percent >= threshold):
                return rule
        return {}

    def recall_chars(self, trigger: str | None, usage_percent: float | None) -> int:
        chars = self.rule(trigger, usage_percent).get("recall_chars")
        return int(
            self._digest.get("recall_chars", DEFAULT_RECALL_CHARS) if chars is None else chars
        )

    def _rules_for(self, trigger: str | None) -> list[dict[str, Any]]:
        return [
            rule for rule in self._digest.get("rules", []) if rule["trigger"] in (None, trigger)
        ]
