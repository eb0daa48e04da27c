"""`copy` between any two archives, and `restore --all`."""

import shutil

import pyrage
import pytest

import archiver
from archiver.format.archive import Archive
from archiver.reading.listing import Filters
from archiver.settings.policy import Policy
from archiver.transfer import destinations
from archiver.upkeep.copying import Copy
from tests.support.machine import everything_in, files_in, manifests_in, sessions_in

SECRET = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def bobs(new_machine, bucket):
    bob = new_machine("bob")
    bob("destination", "add", "team", bucket)
    session = bob.session().says("Bob's task.")
    bob.hook(session, env={"ARCHIVER_WAIT": "1"})
    return session


def test_from_the_local_store_it_masks_and_obeys_exclude(machine, session, tmp_path):
    machine.session(project="/clients/acme").says("Private.")
    session.says(f"Use {SECRET}.")
    machine("save")
    machine.configure('exclude = ["/clients"]')

    done = machine("copy", "--to", tmp_path / "out")

    assert "Copied 1 session" in done.out and "1 excluded" in done.out
    assert sessions_in(tmp_path / "out") == [session.id]
    assert SECRET not in everything_in(tmp_path / "out")
    assert "1 already there" in machine("copy", "--to", tmp_path / "out").out


def test_filters_choose_whole_sessions(machine, session, tmp_path):
    machine.hook(session, trigger="auto")
    machine.settle()
    machine.hook(session.says("More."), "SessionEnd")
    machine.hook(machine.session().says("Other."), trigger="manual")

    machine("copy", "--to", tmp_path / "out", "--trigger", "auto")

    assert sessions_in(tmp_path / "out") == [session.id] * 2


def test_a_masked_copy_never_replaces_the_original(machine, session, bucket):
    machine.hook(session.says(f"Use {SECRET}."), "Stop", env={"ARCHIVER_WAIT": "1"})
    machine("destination", "remove", "team")
    machine.hook(session.says("More."), "Stop")
    machine.settle()
    before = files_in(machine.store)

    for name in ([], [session.id]):
        assert "Copied 0" in machine("copy", *name, "--from", bucket, "--to", "local").out

    assert files_in(machine.store) == before and machine.get(session.id) == session.data


def test_a_teammates_sessions_keep_their_name_and_are_never_pushed(machine, bobs, tmp_path):
    machine("copy", "--from", "team", "--to", "local")
    machine("destination", "add", "mine", tmp_path / "mine")

    assert machine.get(f"bob/{bobs.id}", "--from", "local") == bobs.data
    assert "1 of other users" in machine("push", "--all").out
    assert manifests_in(tmp_path / "mine") == []
    machine("copy", "--to", "mine")
    assert [(m["user"], m["copied_from"]) for m in manifests_in(tmp_path / "mine")] == [
        ("bob", None)
    ]


def test_what_was_deleted_stays_out_unless_it_is_named(machine, session, bucket, tmp_path):
    machine.hook(session, env={"ARCHIVER_WAIT": "1"})
    machine("copy", "--from", "team", "--to", tmp_path / "old")
    for place in ("local", "team"):
        machine("delete", session.id, "--from", place, "--yes")

    for place in ("local", "team"):
        copying = ["--from", tmp_path / "old", "--to", place]
        assert "1 deleted there" in machine("copy", *copying).out
        machine("copy", session.id, *copying)
        assert machine.get(session.id, "--from", place) == session.data


def test_what_was_encrypted_is_never_copied_in_clear(machine, session, tmp_path):
    key = pyrage.x25519.Identity.generate()
    (identity := tmp_path / "key").write_text(str(key))
    machine("destination", "add", "vault", tmp_path / "vault", "--recipient", key.to_public())
    machine.hook(session, env={"ARCHIVER_WAIT": "1"})
    copying = ["--to", tmp_path / "out", "--identity", identity]

    assert "is encrypted" in machine("copy", "--from", "vault", *copying[:2], code=1).err
    shutil.copytree(tmp_path / "vault", tmp_path / "unknown")
    assert "--recipient" in machine("copy", "--from", tmp_path / "unknown", *copying, code=1).err
    machine("copy", "--from", "vault", *copying)

    assert {path.suffix for path in files_in(tmp_path / "out") if path.stat().st_size} == {".age"}


def test_encrypting_in_place_leaves_no_project_or_row_in_clear(machine, bobs, bucket, tmp_path):
    keys = [pyrage.x25519.Identity.generate() for _ in range(2)]
    for number, key in enumerate(keys):
        (tmp_path / f"key{number}").write_text(str(key))
    in_place = ["copy", "--from", "team", "--to", "team", "--remove-old"]

    machine(*in_place, "--recipient", keys[0].to_public())
    before = files_in(bucket)
    machine(*in_place, "--recipient", keys[1].to_public(), code=1)  # with no key to read it

    assert files_in(bucket) == before and all(path.name.endswith((".age", "~-")) for path in before)
    both = ["--identity", tmp_path / "key1", "--identity", tmp_path / "key0"]
    assert machine.get(bobs.id, *both) == bobs.data


class Killed(BaseException):
    pass


@pytest.mark.parametrize("last_put", range(7))
@pytest.mark.parametrize("fault", ["kill", "corrupt"])
def test_a_second_run_finishes_whatever_the_first_met(machine, session, tmp_path, last_put, fault):
    machine.hook(session)
    machine.hook(session.says("More."))
    machine.settle()
    puts = 0

    class Faulty(archiver.FolderStorage):
        def put(self, key, data, tags):
            nonlocal puts
            puts += 1
            if puts > last_put and fault == "kill":
                raise Killed
            super().put(key, data[:-1] if puts > last_put else data, tags)

    source = archiver.open_archive("local").archives[0]
    copy = Copy(source, destinations.resolve(str(out := tmp_path / "out"), Policy()), Filters())
    copy.target = Archive("out", Faulty(out))
    try:
        assert bool(copy.run(None).faults) == (last_put < 5)
    except Killed:
        assert fault == "kill"

    machine("copy", "--to", out)

    assert "2 snapshots, 2 segments: all whole" in machine("verify", "--from", out).out
    assert machine.get(session.id, "--from", out) == session.data


def test_restore_all_brings_back_only_ones_own_and_only_what_is_missing(machine, session, bobs):
    gone, elsewhere = (
        machine.session().says("Gone."),
        machine.session(project="/no/such").says("Far."),
    )
    machine("save")
    contents = {each.path: each.data for each in (gone, elsewhere)}
    for path in contents:
        path.unlink()
    session.says("Newer work.")

    assert "Restored 1 session" in machine("restore", "--all", "--project", "shop").out
    done = machine("restore", "--all")

    assert "2 already here" in done.out and "1 project folder must be made again" in done.err
    assert {path: path.read_bytes() for path in contents} == contents
    assert b"Newer work." in session.data and len(list(machine.claude.rglob("*.jsonl"))) == 3
    machine("restore", "--all", session.id, code=2)
