"""Whatever is read from a bucket is another person's input. So is a payload, and a REF."""

import json
import os
import sys
from contextlib import suppress
from datetime import datetime

import msgspec
import pytest
import zstandard
from archiver_claude import blocks, conversation, rows, strings
from archiver_claude.agent import AGENT
from hypothesis import given, settings
from hypothesis import strategies as st

import archiver
from archiver.agents import figures
from archiver.agents.event import FIGURES
from archiver.capture import seal, spool
from archiver.format import keys, log, manifest
from archiver.format.manifest import File, Manifest
from tests.support.inside import run_hook
from tests.support.machine import IS_WINDOWS, files_in

TEXT = st.text(st.characters(exclude_categories=[]), max_size=30)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
ID = "20270104T093012345678Z-9f3a1c2e"
SOUND = Manifest(
    id=ID,
    created=keys.timestamp(ID),
    user="ada",
    session_id="abc",
    files=[File("abc.jsonl", 0, [])],
)


def mutations(data):
    edits = st.lists(
        st.tuples(
            st.integers(0, len(data)),
            st.integers(0, 9),
            st.binary(max_size=4) | st.sampled_from([b'"', b"\\", b"{", b"-", b"9" * 30, b"~"]),
        ),
        max_size=4,
    )

    def apply(chosen):
        result = data
        for at, length, new in chosen:
            result = result[:at] + new + result[at + length :]
        return result

    return edits.map(apply)


FIELDS = [
    "session_id",
    "cwd",
    "trigger",
    "custom_instructions",
    "agent_id",
    "model",
    "context_window",
    "source",
    *FIGURES,
]


@settings(max_examples=100)
@given(
    st.sampled_from(["PreCompact", "SessionEnd", "Stop", "SessionStart"]),
    st.dictionaries(st.sampled_from(FIELDS), JSON),
)
def test_no_payload_costs_a_transcript(machine, session, monkeypatch, event, fields):
    monkeypatch.setattr(spool, "start_worker", lambda *arguments, **options: None)

    assert run_hook(session.payload(event) | fields) == 0
    assert seal.seal_waiting() is None and files_in(machine.archiver_home / "spool") == []


@settings(max_examples=1000)
@given(mutations(manifest.encode(SOUND)))
def test_a_manifest_is_sound_or_refused(data):
    with suppress(ValueError):
        decoded = manifest.decode(data)
        assert manifest.decode(manifest.encode(decoded)).snapshot == decoded.snapshot


@settings(max_examples=500)
@given(
    st.text(min_size=1),
    st.text(min_size=1),
    st.none() | st.text(),
    st.none() | st.text(max_size=20),
    st.none() | st.integers(0, 2**53) | st.floats(0, 1e6),
)
def test_a_log_entry_is_short_portable_and_true_or_says_that_it_is_not(
    user, session_id, project, trigger, figure
):
    snapshot = msgspec.structs.replace(
        SOUND,
        user=user,
        session_id=session_id,
        project=project,
        trigger=trigger,
        **dict.fromkeys(FIGURES, figure),
    ).snapshot

    entry = log.parse(key := log.key_of(snapshot))

    assert (
        len(key.rpartition("/")[2]) < 200 and key.isascii() and entry.snapshot.ref == snapshot.ref
    )
    assert entry.snapshot == snapshot or not entry.complete


@settings(max_examples=1000)
@given(mutations(log.key_of(SOUND.snapshot).encode()))
def test_any_key_is_a_log_entry_inside_its_session_or_none(data):
    if entry := log.parse(data.decode("latin-1")):
        assert keys.is_name(entry.user) and keys.is_name(entry.session)
        assert (
            archiver.Filters(since=datetime(1970, 1, 2)).match(entry.snapshot) or entry.id < "1971"
        )


@settings(max_examples=300)
@given(TEXT | mutations(f"ada/abc@{ID}".encode()).map(lambda data: data.decode("latin-1")))
def test_any_ref_finds_a_session_or_is_a_clear_error(machine, ref):
    if not machine.store.exists():
        machine("save", machine.session("abc").says("Hi.").path)
    with suppress(archiver.ArchiverError):
        assert archiver.open_archive().session(ref).name == "abc"


ROW = {
    "type": "user",
    "uuid": "u",
    "message": {
        "usage": {"input_tokens": 1},
        "content": [
            {"type": "tool_result", "content": [{"type": "text", "text": "é😀"}]},
            {"type": "tool_use", "name": "Edit", "input": {"file_path": ["a", {"b": 1}]}},
        ],
    },
}


@settings(max_examples=1500)
@given(
    mutations(json.dumps(ROW).encode())
    | JSON.map(lambda value: json.dumps(ROW | {"message": {"content": value}}).encode())
)
def test_any_line_gives_rows_of_well_formed_text(line):
    for row in rows.parse(line):
        for entry in conversation.entries(row):
            for text in (entry.text, *(edit.path for edit in entry.edits)):
                assert text.encode().decode() == text
    assert (figures.context(AGENT.rows, [line]).tokens or 0) >= 0


@given(
    st.lists(
        st.sampled_from(["\\", "\n", "é", "😀", "u", '"', "a" * 7, " "]), min_size=20, max_size=200
    ).map("".join),
    st.booleans(),
)
def test_long_text_is_decoded_in_pieces_that_add_up(monkeypatch, text, ascii_only):
    monkeypatch.setattr(strings, "PIECE_SIZE", 64)
    monkeypatch.setattr(blocks, "MOST_DECODED_WHOLE", 64)
    [row] = rows.parse(
        json.dumps(
            {"type": "assistant", "message": {"content": text}}, ensure_ascii=ascii_only
        ).encode()
    )

    assert "".join(entry.text for entry in conversation.entries(row)) == text


def bomb(known_size):
    frame = zstandard.ZstdCompressor().compressobj(size=2 << 30 if known_size else -1)
    return b"".join(frame.compress(bytes(16 << 20)) for _ in range(128)) + frame.flush()


def huge(file):
    file["segments"] = [file["segments"][0] | {"size": 16 << 20}] * 3000
    file["size"] = 3000 * (16 << 20)


ATTACKS = {
    "climbing path": (
        lambda m, s: m["files"].append({"path": "a/../../../.bashrc", "size": 0, "segments": []}),
        "outside",
    ),
    "absolute path": (lambda m, s: m["files"][0].update(path="/etc/passwd"), "outside"),
    "climbing key": (
        lambda m, s: m["files"][0]["segments"][0].update(key="../other/data/x.zst"),
        "key",
    ),
    "huge segment": (lambda m, s: m["files"][0]["segments"][0].update(size=2**50), "size"),
    "huge file": (lambda m, s: huge(m["files"][0]), "32 GiB"),
    "huge manifest": (lambda m, s: m.update(title="x" * (16 << 20)), "16 MiB"),
    "huge object": (lambda m, s: os.truncate(s, 8 << 30), "larger than"),
    "bomb": (lambda m, s: s.write_bytes(bomb(known_size=True)), "corrupt"),
    "endless bomb": (lambda m, s: s.write_bytes(bomb(known_size=False)), "corrupt"),
    "other session": (lambda m, s: m.update(session_id="../../x"), "another snapshot"),
    "later format": (lambda m, s: m.update(format=2, files="new"), "format 2"),
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_a_hostile_snapshot_is_refused_within_a_cap_on_memory_and_time(
    machine, session, bucket, new_machine, attack
):
    def capped():
        import resource

        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))

    machine.hook(session)
    machine("push")
    [path], [segment] = bucket.rglob("*.json"), bucket.rglob("*.zst")
    change, cause = ATTACKS[attack]
    change(fields := json.loads(path.read_bytes()), segment)
    path.write_text(json.dumps(fields))
    bob = new_machine("bob")

    for command in ("get", "restore"):
        done = bob(
            command, session.id, "--from", bucket, preexec_fn=None if IS_WINDOWS else capped, code=1
        )
        assert cause in done.err and done.out == ""
    assert files_in(bob.claude) == []


def test_fields_from_a_later_release_and_strange_keys_are_ignored(machine, session):
    machine("save")
    [path] = machine.store.rglob("*.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"novel": [1]}))
    for stray in (path.with_name("notes.txt"), machine.store / "v1" / "ada" / "log" / "README"):
        stray.write_text("Hello")

    assert machine.get(machine.json("list")[0]["ref"]) == session.data
    machine("verify")
