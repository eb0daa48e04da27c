"""Made-up transcripts, in the shape that the client writes."""

import json
import re
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

MODEL = "claude-sonnet-4-6"


class Transcript:
    def __init__(self, path, project, session_id, **every_row):
        self.path, self.project, self.id = Path(path), str(project), session_id
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self.clock = None
        """Set it to date the next rows. Otherwise they are dated as they are written."""
        self._every_row, self.last_row = every_row, None

    @classmethod
    def in_client(cls, config_folder, project, session_id=None):
        session_id = session_id or str(uuid.uuid4())
        folder = config_folder / "projects" / re.sub("[^A-Za-z0-9]", "-", str(project))[-200:]
        return cls(folder / f"{session_id}.jsonl", project, session_id)

    @property
    def data(self):
        return self.path.read_bytes()

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)
        return self

    def row(self, kind, **fields):
        if self.clock:
            self.clock += timedelta(milliseconds=10)
        now = self.clock or datetime.fromtimestamp(time.time(), UTC)
        row = {"parentUuid": self.last_row, "isSidechain": False, "type": kind, **fields}
        self.last_row = str(uuid.uuid4())
        row |= {"uuid": self.last_row, "timestamp": now.isoformat(timespec="microseconds")}
        row |= {"cwd": self.project, "sessionId": self.id, **self._every_row}
        return self.append(
            json.dumps(row, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
        )

    def days_ago(self, days):
        self.clock = datetime.now(UTC) - timedelta(days=days) if days else None
        return self

    def moves_to(self, folder):
        """Write the next rows in another folder, as after a `cd` or a resume there."""
        self.project = str(folder)
        return self

    def changes_folder(self, folder):
        call = {"type": "tool_use", "id": "toolu_cd", "name": "Bash", "input": {"command": "cd"}}
        result = {"tool_use_id": "toolu_cd", "type": "tool_result", "content": ""}
        return self.replies(call).moves_to(folder).says([result]).replies("I am there.")

    def is_opened_and_closed(self):
        self.append(b'{"type":"mode","mode":"normal"}\n')
        self.says("<command-name>/exit</command-name>")
        return self.replies("No response requested.", model="<synthetic>")

    def says(self, text, **fields):
        return self.row("user", message={"role": "user", "content": text}, **fields)

    def replies(self, *blocks, tokens=1000, model=MODEL):
        """Write a row for each block, as the client does with one streamed reply."""
        usage = {"input_tokens": 10, "cache_read_input_tokens": tokens - 30, "output_tokens": 20}
        message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": model}
        for block in blocks:
            content = [{"type": "text", "text": block} if isinstance(block, str) else block]
            self.row("assistant", message=message | {"content": content, "usage": usage})
        return self

    def uses(self, tool, result, tokens=1000, **arguments):
        call = f"toolu_{uuid.uuid4().hex[:24]}"
        self.replies(
            {"type": "tool_use", "id": call, "name": tool, "input": arguments}, tokens=tokens
        )
        return self.says([{"tool_use_id": call, "type": "tool_result", "content": result}])

    def compacts(self, trigger="auto", tokens=150_000):
        facts = {"trigger": trigger, "preTokens": tokens}
        self.row("system", subtype="compact_boundary", compactMetadata=facts)
        return self.says("The story so far, in brief.", isCompactSummary=True)

    def subagent(self, agent_id):
        path = self.path.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl"
        agent = Transcript(path, self.project, self.id, isSidechain=True, agentId=agent_id)
        agent.clock = self.clock
        return agent

    def tool_result(self, name, data):
        path = self.path.with_suffix("") / "tool-results" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def payload(self, event="PreCompact", **fields):
        payload = {"session_id": self.id, "transcript_path": str(self.path), "cwd": self.project}
        trigger = {"trigger": "manual"} if event == "PreCompact" else {}
        return payload | {"hook_event_name": event} | trigger | fields
