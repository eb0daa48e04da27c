"""The note that reminds the model, after a compaction, of what it has lost."""

import os
from collections.abc import Iterable

from archiver.agents import figures, hook_file
from archiver.agents.contract import Agent
from archiver.agents.prompts import Prompts
from archiver.agents.rows import Entry
from archiver.errors import ArchiverError, describe
from archiver.plugin_host import agents
from archiver.settings.policy import Policy
from archiver.state import home, hook_memory
from archiver.system import disk, shells
from archiver.system.span import Span, lines
from archiver.system.text import one_line

_SCAN_SIZE = 16 << 20  # several full context windows
_OPENING_SIZE = 1 << 20
_REMEMBERED = 60
_REMEMBERED_CHARS = 10_000
_SHORTEST_TASK_BYTES = 16
_FEWEST_TASK_WORDS = 3
_PROMPTS_HEADING = "The user's earlier messages, word for word:"
_LEFT_OUT = "\nSome of the user's messages are left out here."


def note_for(agent: str, session: str, transcript: str, policy: Policy) -> str | None:
    try:
        with open(disk.open_regular(transcript), "rb") as file:
            return _note(agents.named(agent), session, Span.whole(file.fileno()), policy)
    except (ArchiverError, OSError) as error:
        home.log(f"no recall note for session {session}: {describe(error)}")
        return None


def _note(agent: Agent, session: str, span: Span, policy: Policy) -> str | None:
    memory = hook_memory.HookMemory(session)
    given = dict(memory.compaction)
    trigger = given.pop("trigger", None)
    context = figures.context(agent.rows, span.blocks_backward())
    window = context.window or hook_memory.window(session, context.model)
    fullness = figures.complete(given, context.tokens, window)
    if not (budget := policy.recall_chars(trigger, fullness["usage_percent"])):
        return None

    found = Prompts(agent.parser())
    unread = span
    if span.size > _OPENING_SIZE + _SCAN_SIZE:
        found.read(lines(span.first(_OPENING_SIZE).blocks()))
        unread = span.last(_SCAN_SIZE)
    found.read(lines(unread.blocks()))
    withdrawn = set(map(_worded, found.withdrawn()))
    earlier = [prompt for prompt in memory.prompts if prompt not in withdrawn]
    every = list(dict.fromkeys([*earlier, *map(_worded, found.live())]))
    prompts = [every[index] for index in sorted(_by_importance(every)[:_REMEMBERED])]
    files = list(dict.fromkeys(reversed(memory.files + found.changed_files)))[:_REMEMBERED]
    memory.prompts, memory.files, memory.compaction = prompts, files[::-1], {}
    memory.save()

    opening = f"This conversation was just compacted{_figures(fullness)}."
    is_all = unread is span and len(every) < _REMEMBERED
    return _compose(opening, prompts, files, _commands(agent, session), budget, is_all=is_all)


def _worded(prompt: Entry) -> str:
    asked = f"(asked: {one_line(prompt.subject, 120)}) " if prompt.subject else ""
    return asked + prompt.text.strip()[:_REMEMBERED_CHARS]


def _sets_a_task(prompt: str) -> bool:
    """Tell an instruction from an "ok" or a "1", which means nothing without its question."""
    is_long = len(prompt.encode("utf-8", "replace")) >= _SHORTEST_TASK_BYTES
    return is_long or len(prompt.split()) >= _FEWEST_TASK_WORDS


def _by_importance(prompts: list[str]) -> list[int]:
    """The first task usually frames the work, and the latest ones are the most likely to apply."""
    tasks = [index for index, prompt in enumerate(prompts) if _sets_a_task(prompt)]
    others = [index for index, prompt in enumerate(prompts) if not _sets_a_task(prompt)]
    return [*tasks[:1], *reversed(tasks[1:]), *reversed(others)]


def _commands(agent: Agent, session: str) -> str:
    shell = shells.of_client(prefers_git_bash=agent.hook.prefers_git_bash)

    def command(*arguments: str) -> str:
        text = f"{hook_file.shortest_program(shell)} {shell.join(arguments)}"
        if home.path() == os.path.abspath(os.path.expanduser("~/.archiver")):
            return text
        return shell.with_variable("ARCHIVER_HOME", home.path(), text)

    search = command("search", "--from", "local", "--session", session, "WORDS")
    show = command("show", session, "--from", "local", "--around", "MESSAGE")
    return f"To search everything from before it, run: {search}\nTo read a hit whole, run: {show}"


def _compose(
    opening: str, prompts: list[str], files: list[str], commands: str, budget: int, *, is_all: bool
) -> str:
    """Fill the budget by importance: the commands, the figures, the files, the user's words."""
    room = budget - len(opening) - len(commands) - len(_LEFT_OUT) - 1
    if room < 0:
        return commands if len(commands) <= budget else opening[:budget]
    changed = _List("Files changed, latest first:", files, room // 4)
    changed.add_those_that_fit(range(len(files)))

    said, order = (
        _List(_PROMPTS_HEADING, prompts, room - len(changed.text)),
        _by_importance(prompts),
    )
    if too_long := said.add_those_that_fit(i for i in order if _sets_a_task(prompts[i])):
        said.add_start_of(too_long[0])
    else:
        said.add_those_that_fit(i for i in order if not _sets_a_task(prompts[i]))
    left_out = "" if is_all and said.count == len(prompts) else _LEFT_OUT
    return f"{opening}{said.text}{left_out}{changed.text}\n{commands}"


def _figures(fullness: dict[str, float | None]) -> str:
    tokens, percent = fullness["token_count"], fullness["usage_percent"]
    facts = []
    if tokens is not None:
        facts.append(f"{tokens:,.0f} tokens")
    if percent is not None:
        facts.append(f"{percent:g}% of the context window")
    return f", at {', '.join(facts)}" if facts else ""


class _List:
    """Some of a list's items under a heading, in their own order and within so many characters."""

    def __init__(self, heading: str, items: list[str], room: int) -> None:
        self._heading, self._items = f"\n{heading}", items
        self._room = room - len(self._heading)
        self._lines: dict[int, str] = {}

    @property
    def count(self) -> int:
        return len(self._lines)

    @property
    def text(self) -> str:
        chosen = "".join(self._lines[index] for index in sorted(self._lines))
        return self._heading + chosen if chosen else ""

    def add_those_that_fit(self, indexes: Iterable[int]) -> list[int]:
        """Return the indexes of those that did not."""
        left_out = []
        for index in indexes:
            line = f"\n- {self._items[index]}"
            if len(line) <= self._room:
                self._lines[index] = line
                self._room -= len(line)
            else:
                left_out.append(index)
        return left_out

    def add_start_of(self, index: int) -> None:
        if self._room > 100:
            self._lines[index] = f"\n- {self._items[index]}"[: self._room - 6] + " [cut]"
            self._room = 0
