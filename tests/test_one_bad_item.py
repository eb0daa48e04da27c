"""One bad item is named, and holds up nothing else."""

import json
import os
import shutil

import pytest
import zstandard
from archiver_claude.agent import AGENT

from archiver.capture.save import Saver
from archiver.format import manifest as manifests
from archiver.settings.policy import Policy
from tests.support.machine import files_in, manifests_in, sessions_in
from tests.support.servers import program
from tests.test_masking import TOKEN
from tests.test_what_is_claimed import new_key


def test_a_session_goes_on_after_lost_state_and_a_damaged_manifest(machine, session):
    machine.hook(session)
    machine.lose_state()
    next(machine.store.rglob("*.json")).write_bytes(b"rot")

    machine.hook(session.says("More."))

    assert machine.get(session.id) == session.data
    machine("status")


@pytest.mark.parametrize("harm", ["damaged here", "missing here", "damaged there"])
def test_repair_fetches_a_sound_manifest_and_keeps_the_unmasked_bytes(
    machine, session, bucket, harm
):
    session.tool_result("out.txt", b"a result")
    machine.hook(session.says(f"{TOKEN} \\ é"))
    machine.lose_state()
    original = session.data
    shutil.rmtree(machine.claude)
    victim = next((bucket if "there" in harm else machine.store).rglob("*.json"))
    victim.unlink() if "missing" in harm else victim.write_bytes(b"rot")

    assert "Repaired" in machine("verify", "--repair").out

    machine("verify")
    done = machine("get", session.id, "--from", "local")
    assert (done.stdout, done.err) == (original, "")
    assert TOKEN.encode() not in machine.get(session.id, "--from", "team")


def test_repair_leaves_a_later_releases_manifest_alone(machine, session, bucket):
    machine.hook(session)
    machine.settle()
    next(bucket.rglob("*.json")).write_text('{"format": 2}')

    assert "upgrade archiver" in machine("verify", "--repair", code=1).err
    assert manifests_in(bucket) == [{"format": 2}]


@pytest.fixture
def queued(machine, session, bucket):
    """Two sessions that are owed, the first of which is `session`."""
    drive = bucket.rename(bucket.with_name("drive"))
    machine.hook(session), machine.hook(other := machine.session().says("Sound."))
    machine("push", code=1)
    machine.kill_workers()
    drive.rename(bucket)
    return other


def test_a_queued_snapshot_that_is_gone_is_told_of_once(machine, session, bucket, queued):
    shutil.rmtree(machine.store / "v1" / "ada" / "sessions" / session.id)

    assert "no longer in the local store" in machine("push").err
    assert machine("push").err == "" and sessions_in(bucket) == [queued.id]


def test_a_queued_snapshot_that_is_past_repair_stops_failing_push(machine, session, queued):
    next(machine.store.glob(f"v1/ada/sessions/{session.id}/snapshots/*")).write_bytes(b"rot")
    assert "verify --repair" in machine("push", code=1).err

    assert "taken out of the queue" in machine("verify", "--repair", code=1).err
    machine("push")


@pytest.mark.parametrize("closed", ["a project", "a transcript", "a sidecar", "a sidecar's folder"])
def test_save_names_what_it_cannot_read_and_saves_the_rest(machine, session, closed):
    other = machine.session(project=machine.home / "a").says("Other.")
    sidecar = other.tool_result("out.txt", b"x")
    victim = {"a project": other.path.parent, "a transcript": other.path, "a sidecar": sidecar}
    victim = victim.get(closed, sidecar.parent)
    victim.chmod(0)
    if os.geteuid() == 0:
        machine.program[:0] = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]

    for arguments in ([], [machine.claude, "missing.jsonl"]):
        assert f"Permission denied: {victim}" in machine("save", *arguments, code=1).err
    assert machine.get(session.id) == session.data
    assert (other.id in sessions_in(machine.store)) == ("sidecar" in closed)
    victim.chmod(0o700)
    assert "Saved 1" in machine("save").out


def test_sidecars_past_the_size_limit_are_named_and_not_read(machine, session):
    session.says("x" * 5000).tool_result("small.txt", b"small")
    for name, size in (("alone", 33 << 30), ("with-the-rest", (32 << 30) - 1000)):
        os.truncate(session.tool_result(name, b""), size)

    machine.hook(session)

    assert [len(manifest["files"]) for manifest in machine.manifests()] == [2]
    told = machine.greeting(session)
    assert "with-the-rest would take the snapshot over the limit of 32 GiB" in told
    assert "alone" in machine("save", code=1).err


def test_sidecars_past_the_manifests_limit_are_named(machine, session, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_MANIFEST_SIZE", 20_000)
    for number in range(200):
        session.tool_result(f"{number}.txt", b"%d" % number)

    [failure] = Saver(Policy()).sweep([AGENT]).failures

    assert "more sidecars" in failure and 50 < len(machine.manifests()[0]["files"]) < 100


@pytest.mark.parametrize("bad", ["encrypted", "impossible date"])
def test_one_odd_entry_breaks_no_filter(machine, session, bucket, new_machine, tmp_path, bad):
    machine.hook(session)
    machine.settle()
    if bad == "encrypted":
        bob = new_machine("bob")
        bob("destination", "add", "team", bucket, "--recipient", new_key(tmp_path / "key"))
        bob.hook(bob.session().says("Fix the cart"))
        bob.settle()
    else:
        [entry] = files_in(bucket / "v1" / "ada" / "log")
        entry.with_name("20279999T999999" + entry.name[15:]).touch()
    filters = ["--from", "team", "--project", "shop", "--since", "7d"]

    listed = machine("list", "--json", *filters)
    assert [row["session_id"] for row in json.loads(listed.out)] == [session.id]
    assert ("left out" in listed.err) == (bad == "encrypted")
    assert {hit["session_id"] for hit in machine.json("search", "cart", *filters)} == {session.id}
    assert machine.json("stats", *filters)["total"]["sessions"] == 1
    assert machine.get("ada/latest", "--from", "team") == session.data
    assert "1 segment" in machine("verify", "--from", "team", code=None).out


def test_a_sidecar_outlives_its_segments_repair(machine, session, bucket):
    content = "".join(f"line {number * number}\n" for number in range(5000)).encode()
    sidecar = session.tool_result("out.txt", content)
    machine.hook(session)
    machine.settle()
    sidecar.unlink()
    [segment] = [path for path in machine.store.rglob("*.zst") if ".jsonl" not in path.name]
    size = segment.stat().st_size
    segment.write_bytes(b"rot")
    machine("verify", "--repair")
    assert segment.stat().st_size != size and zstandard.decompress(segment.read_bytes()) == content

    machine.hook(session.says("More."))
    machine("restore", session.id)

    assert sidecar.read_bytes() == content


@pytest.mark.parametrize("text", ["", "[", 'exclude = ["~/private"]\n[[rules]]\nwait = false'])
@pytest.mark.parametrize("value", [7, [[]], {"a": {}}, None], ids=str)
def test_records_of_another_shape_cost_no_transcript(machine, session, text, value):
    machine.configure('exclude = ["~/private"]\n[[rules]]\nwait = false')
    machine.hook(session, "Stop", model="m", context_window={"context_window_size": 1000})
    machine.hook(session)
    machine.settle()
    for path in files_in(machine.archiver_home / "state"):
        record = json.loads(path.read_bytes())
        changed = {name: value for name in record if name != "checksum"}
        path.write_text(json.dumps(record | changed))
    machine.configure(text)

    machine.hook(session.says("More."), trigger="auto")

    assert machine.get(session.id) == session.data
