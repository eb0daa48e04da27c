"""Codex's hooks.json, and its config.toml, which is only ever read."""

import hashlib
import json
import os
import re
import tomllib
from typing import Any

import archiver
from archiver.agents.values import record, text
from archiver_codex import paths
from archiver_codex.hook import SESSION_END_SECONDS


class CodexHooks(archiver.HookFile):
    """A hooks.json, whose entries run only once the user has trusted them."""

    events = ("PreCompact", "Stop", "SessionStart", "SessionEnd")
    keeps_positions = True  # Codex trusts each hook at its place in the file

    def group(self, event: str, trigger: str | None) -> dict[str, Any] | None:
        group = super().group(event, trigger)
        if group and event == "SessionEnd":
            group["hooks"][0]["timeout"] = SESSION_END_SECONDS
        return group

    def next_step(self) -> str | None:
        places = ((event, place) for event in self.events for place in self.entries(event))
        if all(self._is_trusted(event, *place) for event, place in places):
            return None
        return (
            "Codex runs a hook only once you trust it; start `codex`, "
            "and approve archiver's hooks when it asks, or under /hooks"
        )

    def _is_trusted(self, event: str, group_index: int, index: int) -> bool:
        name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
        states = record(record(config().get("hooks")).get("state"))
        keys = (
            f"{p}:{name}:{group_index}:{index}" for p in (self.path, os.path.realpath(self.path))
        )
        approved = {text(record(states.get(key)).get("trusted_hash")) for key in keys} - {""}
        group = self.groups(event)[group_index]
        if group != self.group(event, group.get("matcher")):
            return bool(approved)  # only Codex knows the defaults that it adds to another's entry
        hashed = group | {"event_name": name, "hooks": [group["hooks"][0] | {"async": False}]}
        canonical = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}" in approved


def config() -> dict[str, Any]:
    try:
        with open(os.path.join(paths.config_folder(), "config.toml"), "rb") as file:
            return tomllib.load(file)
    except OSError, ValueError:
        return {}  # Codex itself says what is wrong with it
