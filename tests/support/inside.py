"""Running the hook inside the test's own process, where a test can do it thousands of times."""

from unittest.mock import patch

from archiver.capture import hook
from archiver.claude import payload


def run_hook(fields):
    with (
        patch.object(payload, "read", lambda stream: payload.Payload(fields)),
        patch("os.isatty", lambda stream: False),
    ):
        return hook.main([])
