"""Running the hook inside the test's own process, where a test can do it thousands of times."""

from unittest.mock import patch

from archiver.agents import event
from archiver.capture import hook, late_rows, spool, waiting, worker
from archiver.system import native


def run_hook(fields):
    with (
        patch.object(event, "read", lambda stream: fields),
        patch.object(native, "is_terminal", lambda stream: False),
    ):
        return hook.main([])


def finish_turn(session, name="Stop"):
    """Do the hook's work and its worker's, with no pause for late rows."""
    with (
        patch.object(spool, "start_worker", lambda *arguments, **options: None),
        patch.object(waiting, "until_uploaded", lambda *arguments: None),
        patch.object(late_rows, "DELAY_SECONDS", 0),
    ):
        assert run_hook(session.payload(name)) == 0
        (after := worker.Worker()).seal()
        after.push()
