"""Gemini CLI's settings.json."""

from typing import Any

import archiver


class GeminiSettings(archiver.HookFile):
    """A settings.json, which may have comments, and counts time in milliseconds."""

    events = ("PreCompress", "AfterAgent", "BeforeAgent", "SessionStart", "SessionEnd")
    allows_comments = True

    @property
    def command(self) -> str:
        """The client takes a failure as a denial, and after a turn, its text as a new prompt."""
        return self.shell.silenced(super().command)

    def group(self, event: str, trigger: str | None) -> dict[str, Any] | None:
        if trigger == "auto":
            raise archiver.ArchiverError(
                "Gemini CLI has no hook for an automatic compaction; leave out --trigger"
            )
        if group := super().group(event, trigger):
            group["hooks"][0]["timeout"] *= 1000
            if event == "PreCompress":
                group["matcher"] = "manual"
        return group
