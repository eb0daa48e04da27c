"""`archiver hook`, as the list of commands shows it. `archiver.__main__` runs it."""

import click

from archiver.capture.hook import HELP

command = click.Command("hook", help=HELP)
