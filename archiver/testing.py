"""The conformance suites for pytest. Inherit one, and supply the fixtures that it names.

class TestMyStorage(archiver.testing.StorageConformance):
    @pytest.fixture
    def storage(self, tmp_path):
        return MyStorage(f"my://{tmp_path}")
"""

import re
from pathlib import Path

import pytest

from archiver.agents import activity
from archiver.agents.contract import Agent
from archiver.agents.rows import Kind, Row
from archiver.format import keys
from archiver.plugin_host import conformance
from archiver.storage.contract import Storage

__all__ = ["AgentConformance", "StorageConformance"]


class StorageConformance:
    """Needs `storage`. Each test is a rule of the contract, and works under a scratch prefix."""

    @pytest.mark.parametrize("rule", conformance.RULES, ids=lambda rule: rule.__name__)
    def test_keeps_the_contract(self, storage: Storage, rule: conformance.Rule) -> None:
        conformance.check(storage, rule)


class AgentConformance:
    """Needs `agent`, and `transcript`: the path of a session that has a prompt and a reply."""

    def test_its_name_can_be_in_a_key(self, agent: Agent) -> None:
        assert re.fullmatch(keys.AGENT, agent.name)

    def test_it_knows_its_own_file(self, agent: Agent, transcript: Path) -> None:
        assert agent.session_id(str(transcript))
        found = agent.transcripts_in(str(transcript.parent), pytest.fail)  # type: ignore[arg-type]
        assert str(transcript) in found

    @pytest.mark.parametrize("content", [b"", b"\xff\0\n", b"[]\n", b'{"type":"user","id":"1"}\n'])
    def test_it_claims_no_other_file(self, agent: Agent, tmp_path: Path, content: bytes) -> None:
        (other := tmp_path / "other.jsonl").write_bytes(content)
        assert agent.session_id(str(other)) is None

    def test_it_finds_the_conversation_and_its_times(self, agent: Agent, transcript: Path) -> None:
        said = [row for row in _rows(agent, transcript) if row.is_said]
        assert {Kind.PROMPT, Kind.REPLY} <= {entry.kind for row in said for entry in row.entries}
        # A session with no times counts as older than every destination, and is not sent.
        assert all(activity.time_ns(row.time) for row in said)

    def test_rows_are_the_same_each_time(self, agent: Agent, transcript: Path) -> None:
        first, second = _rows(agent, transcript), _rows(agent, transcript)
        assert [row.id for row in first] == [row.id for row in second]
        assert [list(row.entries) for row in first] == [list(row.entries) for row in first]

    def test_no_line_makes_it_raise(self, agent: Agent, transcript: Path) -> None:
        for line in transcript.read_bytes().splitlines()[:200]:
            for damaged in (
                line[: len(line) // 2],
                line + line,
                line.replace(b"e", b"\xff"),
                line.replace(b'."', b'\\ud800"'),
                *(re.sub(rb': ?"[^"\\]*"', other, line) for other in (b":null", b":[1]", b":{}")),
            ):
                for row in agent.rows(damaged):
                    assert all(entry.text.encode() for entry in row.entries if entry.text)


def _rows(agent: Agent, transcript: Path) -> list[Row]:
    parse = agent.parser()
    return [row for line in transcript.read_bytes().splitlines(True) for row in parse(line)]
