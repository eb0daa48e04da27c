"""Saving on one machine, beside restic and a script that only copies."""

import filecmp
import shutil
from functools import partial

from benchmarks.bench import (
    against,
    archiver,
    duration,
    medians,
    needed,
    payload,
    timed,
    usage,
    use_hook_command,
)
from benchmarks.inputs import MB
from tests.support.machine import files_in

NODE_COPY = """
const fs = require("fs");
const given = JSON.parse(fs.readFileSync(0, "utf8"));
fs.copyFileSync(given.transcript_path, `${given.session_id}-${Date.now()}.jsonl`);
"""


def hook(bench):
    yield "adding 0.5 MB to", "archiver", "Node copy", "restic backup"
    for size in (3, 50, 500):
        machine = bench.machine()
        use_hook_command(machine)
        session = bench.corpus.session(machine, size * MB)
        bench.connect(machine)
        (machine.home / "copy.js").write_text(NODE_COPY)
        contest = partial(_hook_contest, bench, machine, session, bench.restic(machine))
        contest()
        own, node, restic = medians(15, contest)
        yield f"{size} MB", duration(own), against(own, node), against(own, restic)


def _hook_contest(bench, machine, session, restic):
    bench.corpus.grow(session, MB // 2)
    for copy in machine.project.iterdir():
        copy.unlink()
    return (
        archiver(machine, "hook", stdin=payload(session, "auto")),
        timed(machine, needed("node"), machine.home / "copy.js", stdin=payload(session, "auto")),
        timed(machine, *restic, "backup", session.path),
    )


def stored(bench):
    machine = bench.machine()
    restic = bench.restic(machine)
    compacted = [path for path in bench.corpus.paths if b'"compact_boundary"' in path.read_bytes()]
    for path in compacted:
        session = machine.session(path.stem)
        for line in [*path.read_bytes().splitlines(keepends=True), b""]:
            if not line or b'"compact_boundary"' in line:
                machine.hook(session, "PreCompact" if line else "SessionEnd")
                timed(machine, *restic, "backup", session.path)
            session.append(line)
    raw, own, peer = (
        sum(path.stat().st_size for path in paths)
        for paths in (compacted, files_in(machine.store), files_in(restic[-1]))
    )
    yield "sessions", "transcripts", "archiver", "restic", "share of restic's"
    yield str(len(compacted)), *(f"{n / MB:.2f} MB" for n in (raw, own, peer)), f"{own / peer:.0%}"


def large(bench):
    machine = bench.machine()
    session = bench.corpus.session(machine, 1000 * MB)
    timed(machine, needed("zstd"), "-q", session.path, "-o", frame := bench.new_path())

    def contest():
        bench.forget(machine)
        restic = bench.restic(machine)
        return (
            archiver(machine, "save"),
            timed(machine, *restic, "backup", session.path),
            archiver(machine, "get", session.id),
            timed(machine, *restic, "dump", "latest", session.path),
            timed(machine, "zstd", "-dc", frame),
        )

    save, backup, get, dump, zstd = medians(3, contest)
    machine("get", session.id, "-o", back := bench.new_path())
    assert filecmp.cmp(back, session.path, shallow=False)
    yield "a 1 GB session", "archiver", "restic", "zstd -dc"
    yield "`save`", duration(save), against(save, backup), ""
    yield "`get`", duration(get), against(get, dump), against(get, zstd)


def many(bench):
    machine = bench.machine()
    size = sum(len(session.data) for session in bench.corpus.sessions(machine, 1000))

    def contest():
        bench.forget(machine)
        backup = [*bench.restic(machine), "backup", machine.claude]
        first = archiver(machine, "save"), timed(machine, *backup)
        return *first, archiver(machine, "save"), timed(machine, *backup)

    own, peer, own_again, peer_again = medians(5, contest)
    assert len(machine.manifests()) == 1000
    yield f"1,000 sessions, {size / MB:.0f} MB", "archiver", "restic backup"
    yield "`save`", duration(own), against(own, peer)
    yield "again, unchanged", duration(own_again), against(own_again, peer_again)


def memory(bench):
    machine, reader = bench.machine(), bench.machine("bob")
    session = bench.corpus.session(machine, 2000 * MB)
    words = bench.corpus.session(reader, 40 * MB).data.decode("ascii", "ignore")[: 36 * MB]
    session.uses("Bash", words + " quetzalcoatl", command="cat everything")
    bench.corpus.grow(session, 2000 * MB)
    bench.connect(machine)
    yield "a 4 GB session with a 40 MB line", "peak", "time"

    def measure(label, who, *arguments, **options):
        megabytes, _, seconds = usage(who, *arguments, **options)
        return label, f"{megabytes:.0f} MB", duration(seconds)

    yield measure("`hook`, its worker and upload", machine, "hook", stdin=payload(session, "auto"))
    url = f"s3://{bench.connect(machine, 'second')}/claude"
    yield measure("`push --all`", machine, "push", "--all")
    yield measure("`get`", machine, "get", session.id, "--from", "local")
    reader.env |= bench.s3.env
    yield measure("`get` from MinIO", reader, "get", session.id, "--from", url)
    shutil.rmtree(machine.archiver_home / "cache")
    query = ["search", "quetzalcoatl", "--from", "local"]
    yield measure("`search`, with no index yet", machine, *query)
    assert machine.json(*query)
