"""Commands that go through a whole archive hold only the sessions that they are working on."""

import gc

import pytest
from click.testing import CliRunner

from archiver.commands import cli
from archiver.format.stored_session import StoredSession


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def sessions_held():
    return sum(type(each) is StoredSession for each in gc.get_objects())


@pytest.mark.parametrize("command", ["export tables", "copy --to ./copy", "push --all", "verify"])
def test_a_finished_session_is_freed_without_the_cycle_collector(
    machine, bucket, monkeypatch, no_collector, command
):
    for number in range(5):
        machine.session().says(f"Step {number}.")
    machine("save")
    monkeypatch.chdir(machine.project)
    before = sessions_held()

    assert CliRunner().invoke(cli.group, command, catch_exceptions=False).exit_code == 0

    assert sessions_held() == before
