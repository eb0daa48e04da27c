"""What release 0.1.0 left in a home goes on working, and that release reads what this one sends."""

import shlex

import pytest

from tests.support import release
from tests.support.inside import finish_turn
from tests.support.machine import backdate, everything_in, sessions_in


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    path = release.unpack(tmp_path_factory.mktemp("release"))
    return lambda machine: release.running_on(machine, path)


@pytest.mark.parametrize("first_run_by", ["a hook", "a command"])
def test_its_home_goes_on_working(machine, tmp_path, first_release, first_run_by):
    bucket, ci = tmp_path / "bucket", tmp_path / "ci"
    names = "old reopened deleted_here deleted_there pruned restored private queued spooled ci"
    own = {name: machine.session().says(f"Session {name}.") for name in names.split()}
    with first_release(machine):
        machine.configure('exclude = ["~/private"]')
        backdate(own["old"].path, 30), backdate(own["pruned"].path, 100)
        machine("save", own["old"].path, own["pruned"].path)
        machine("prune", "--older-than", "90d", "--yes")
        machine("destination", "add", "team", bucket)
        for name in ("deleted_here", "deleted_there", "restored"):
            machine.hook(own[name])
        machine.hook(own["private"], env={"CLAUDE_PROJECT_DIR": f"{machine.home}/private"})
        machine.settle()
        machine("delete", own["deleted_there"].id, "--from", "team", "--yes")
        machine("delete", own["deleted_here"].id, "--yes")
        fork = shlex.split(machine("restore", own["restored"].id, "--fork").out)[-1]

        drive = bucket.rename(tmp_path / "drive")
        bucket.touch(), ci.touch()
        machine.hook(own["queued"].says("New."), "SessionEnd")
        machine.hook(own["reopened"].is_opened_and_closed(), "SessionEnd")
        machine.hook(own["ci"], env={"ARCHIVER_URL": str(ci)})
        machine("push", "--all", code=1)
        machine.kill_workers()
        machine.hook(own["spooled"], trigger="auto")
    bucket.unlink(), ci.unlink(), drive.rename(bucket)

    if first_run_by == "a hook":
        machine.hook(own["deleted_there"].says("More."), "SessionEnd")
    assert machine.json("status", code=None)["unsealed"] == 0
    machine.settle()
    machine("push")
    machine.lose_state() if first_run_by == "a hook" else None
    machine.hook(own["deleted_there"].says("More."))
    said = machine("save").out
    machine("push")

    sent = {name for name in own if own[name].id in sessions_in(bucket)}
    assert sent == {"old", "deleted_here", "restored", "queued", "spooled", "ci"}
    assert sessions_in(ci) == [own["ci"].id] and fork not in everything_in(bucket)
    assert "1 excluded, 1 deleted earlier" in said and "1 restored" in said
    assert ("1 pruned earlier" in said) == (first_run_by == "a command")
    machine("verify"), machine("status")


def test_it_reads_a_bucket_that_this_release_writes(
    machine, session, bucket, new_machine, first_release
):
    gone = machine.session().says("Deleted.")
    machine.hook(session), machine.hook(gone), machine.hook(session.says("More."), "SessionEnd")
    machine.settle()
    machine("delete", gone.id, "--from", "team", "--yes")

    with first_release(bob := new_machine("bob")):
        assert bob.get("latest", "--from", bucket) == session.data
        assert len(bob.json("list", "--from", bucket)) == 2
        assert bob.json("search", "cart", "--from", bucket)
        bob("verify", "--from", bucket)


def test_it_reads_a_bucket_that_has_checkpoints(
    machine, session, bucket, new_machine, first_release, monkeypatch
):
    monkeypatch.setenv("ARCHIVER_WAIT", "1")
    for number in range(20):
        finish_turn(session.says(f"Turn {number}."))

    with first_release(bob := new_machine("bob")):
        assert bob.get(session.id, "--from", bucket) == session.data
        assert bob.get(session.id, "--full", "--from", bucket) == session.data
        assert len(bob.json("search", "Turn 19", "--from", bucket)) == 1
        bob("verify", "--from", bucket)
