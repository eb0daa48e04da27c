"""The `archiver` program."""

import os
import sys


def main() -> None:
    # The hook bypasses the command-line library, which is slow to load and exits 2 on a bad flag.
    if next((word for word in sys.argv[1:] if not word.startswith("-")), None) == "hook":
        from archiver.capture import hook

        os._exit(hook.main(sys.argv[1:]))  # the client is waiting: skip the interpreter's clean-up

    from archiver.commands import cli

    cli.main()


if __name__ == "__main__":
    main()
