"""Writing to MinIO, and reading from a crowded bucket."""

import time
from functools import partial

from archiver_s3.storage import S3Storage

from archiver.format import compression, keys
from archiver.format.archive import Archive
from archiver.format.manifest import File, Manifest, Segment
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer.masking.masker import Masker
from benchmarks.bench import against, archiver, duration, medians, payload, timed
from benchmarks.inputs import MB
from tests.support.servers import Relay


def arrival(bench):
    machine = bench.machine()
    session = bench.corpus.session(machine, 5 * MB)
    bench.connect(machine)
    restic = bench.restic(machine, on_s3=True)

    def contest(trigger):
        bench.corpus.grow(session, MB // 2)
        own = archiver(machine, "hook", stdin=payload(session, trigger), env={"ARCHIVER_WAIT": "1"})
        return own, timed(machine, *restic, "backup", session.path)

    contest("manual")
    yield "hook to bucket, adding 0.5 MB", "archiver", "restic backup"
    for trigger in ("manual", "auto"):
        own, peer = medians(9, partial(contest, trigger))
        yield trigger, duration(own), against(own, peer)


def push(bench):
    machine = bench.machine()
    bench.corpus.sessions(machine, 1000)
    machine("save")

    def contest(endpoint):
        bucket = bench.connect(machine, AWS_ENDPOINT_URL=endpoint)
        own = archiver(machine, "push", "--all")
        assert sum("/snapshots/" in key for key in bench.s3.keys(bucket)) == 1000
        machine("destination", "remove", "team")
        restic = bench.restic(machine, on_s3=True, endpoint=endpoint)
        return own, timed(machine, *restic, "backup", machine.claude)

    relay = Relay(bench.s3.endpoint, delay=0.03)
    bench.callback(relay.become, "down")
    yield "`push --all` of 1,000 sessions", "archiver", "restic backup"
    for label, endpoint in (("on loopback", bench.s3.endpoint), ("30 ms away", relay.endpoint)):
        own, peer = medians(3, partial(contest, endpoint))
        yield label, duration(own), against(own, peer)


def masking(bench):
    contents, masker = [path.read_bytes() for path in bench.corpus.paths], Masker()

    def contest():
        began = time.perf_counter()
        for content in contents:
            masker.mask(content)
        return [time.perf_counter() - began]

    [seconds], size = medians(3, contest), sum(map(len, contents)) / MB
    yield "masking", "speed on one core"
    yield f"{size:.0f} MB of real sessions", f"{size / seconds:.0f} MB/s"


def crowd(bench):
    writer, reader = bench.machine("user-7"), bench.machine("bob")
    session = bench.corpus.session(writer, 5 * MB)
    urls = [f"s3://{bench.connect(writer, name)}/claude" for name in ("lone", "crowded")]
    _fill(Archive("crowded", S3Storage(urls[1], bench.s3.options)), bench.corpus)
    writer.hook(session, env={"ARCHIVER_WAIT": "1"})
    reader.env |= bench.s3.env

    def contest(*arguments):
        bench.forget(reader)
        return [archiver(reader, *arguments, "--from", url) for url in urls]

    assert len(reader.json("list", "--from", urls[1])) == 50
    yield "", "1 snapshot", "100,000 snapshots, 50 users", "ratio"
    for label, arguments in {
        "`list`": ["list"],
        "`list --json`": ["list", "--json"],
        "`get SESSION`, 5 MB": ["get", session.id],
        "`get USER/SESSION`": ["get", f"user-7/{session.id}"],
    }.items():
        lone, crowded = medians(7, partial(contest, *arguments))
        yield label, duration(lone), duration(crowded), f"{crowded / lone:.2f}"

    def search():
        return [archiver(reader, "search", "hello", "--from", url) for url in urls]

    for label, rounds in (("`search`, first", 1), ("`search`, warm", 7)):
        lone, crowded = medians(rounds, search)
        yield label, duration(lone), duration(crowded), f"{crowded / lone:.2f}"


def _fill(archive, corpus):
    """Write 20,000 sessions of five snapshots each, by 50 users over 200 days."""
    row = b'{"type":"user","message":{"content":"Hello"}}\n'
    segment = Segment(keys.segment_key(keys.digest([row]), whole_rows=True), len(row))

    def write(number):
        user, name = f"user-{number % 50}", corpus.new_id()
        folder = archive.session(user, name)
        folder.put_segment(segment.key, compression.compress(row), {})
        for step in range(5):
            age = (number + 1) * keys.DAY_NS // 100 + step * 10**12
            an_id = keys.snapshot_id(time.time_ns() - age, f"{name[:7]}{step}")
            manifest = Manifest(
                id=an_id,
                created=keys.timestamp(an_id),
                user=user,
                session_id=name,
                project="/work/shop",
                event="PreCompact",
                trigger="auto",
                files=[File.of(name + ".jsonl", [segment])],
            )
            folder.put_manifest(manifest)
            archive.put_log_entry(manifest.snapshot)

    list(in_order(write, range(20_000), NETWORK_WORKERS))
    archive.storage.close()
