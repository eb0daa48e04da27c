"""Real transcripts, from many versions of the client, through every reader."""

import json
import statistics
import subprocess

from archiver_claude.agent import AGENT

import archiver
from archiver.agents import figures
from archiver.reading.pages import html, plain
from archiver.reading.story import Story, View
from archiver.transfer.masking.masker import Masker
from tests.support import docs
from tests.support.servers import program


def test_every_session_comes_back_exactly_and_can_be_read(machine, corpus):
    machine("save", *{path.parents[2] for path in corpus})
    reader = archiver.open_archive()
    [by_hand] = [block for block in docs.blocks("format.md", "sh") if "jq" in block]
    program("jq"), program("zstd")

    for path in corpus:
        session = reader.session(path.stem)
        assert reader.read(path.stem) == path.read_bytes()
        folder = machine.store / session.newest.stored.prefix
        subprocess.run(["sh", "-ec", by_hand], cwd=folder, check=True)
        assert (folder / "transcript.jsonl").read_bytes() == path.read_bytes()
        for file in session.newest.manifest.files[1:]:
            assert b"".join(session.newest.read(file)) == (path.parent / file.path).read_bytes()
        speaks = b'"type":"assistant"' in path.read_bytes()
        for render in (lambda story: plain.render(story, plain.MARKDOWN), html.session_page):
            assert "".join(render(Story(session, View()))).count("\n") > (8 if speaks else 1)

    on_disk = {file for path in corpus for file in path.parents[1].rglob("*") if file.is_file()}
    assert sum(len(manifest["files"]) for manifest in machine.manifests()) == len(on_disk)
    assert machine.json("stats")["total"]["compactions"] == len(list(boundaries(corpus)))
    assert (
        len({hit["session_id"] for hit in machine.json("search", "the", "--limit", 0)})
        > len(corpus) / 2
    )


def boundaries(corpus):
    for path in corpus:
        data, position = path.read_bytes(), 0
        for line in data.split(b"\n"):
            if b"compact_boundary" in line and (facts := json.loads(line).get("compactMetadata")):
                yield data[:position], facts["preTokens"]
            position += len(line) + 1


def test_derived_token_counts_are_close_to_the_clients(corpus):
    errors = [
        abs(figures.context(AGENT.rows, [before]).tokens / actual - 1)
        for before, actual in boundaries(corpus)
    ]

    assert statistics.median(errors) < 0.005


def test_masking_keeps_rows_valid_and_touches_few(corpus):
    lines = [line for path in corpus for line in path.read_bytes().splitlines(keepends=True)]
    changed = [masked for line in lines if (masked := Masker().mask(line)[0]) != line]

    assert all(map(json.loads, changed)) and len(changed) < len(lines) / 1000
