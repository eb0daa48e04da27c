"""The note that reminds the model, after a compaction, of what it has lost."""

import os
import shlex
from collections.abc import Iterable
from itertools import takewhile

from archiver.agents import figures, hook_file
from archiver.agents.rows import Kind, Parse, Speaker
from archiver.errors import ArchiverError, describe
from archiver.plugin_host import agents
from archiver.settings.policy import Policy
from archiver.state import home, notes
from archiver.system import posix
from archiver.system.span import Span, lines_backward

_SCAN_SIZE = 16 << 20  # several full context windows
_OPENING_SIZE = 1 << 20
_REMEMBERED = 60
_REMEMBERED_CHARS = 10_000


def note_for(agent: str, session: str, transcript: str, policy: Policy) -> str | None:
    try:
        with open(posix.open_regular(transcript), "rb") as file:
            return _note(agents.named(agent).rows, session, Span.whole(file.fileno()), policy)
    except (ArchiverError, OSError) as error:
        home.log(f"no recall note for session {session}: {describe(error)}")
        return None


def _note(parse: Parse, session: str, span: Span, policy: Policy) -> str | None:
    noted = notes.HookNotes(session)
    given = dict(noted.compaction)
    trigger = given.pop("trigger", None)
    context = figures.context(parse, span.blocks_backward())
    window = context.window or notes.window(session, context.model)
    full = figures.complete(given, context.tokens, window)
    if not (budget := policy.recall_chars(trigger, full["usage_percent"])):
        return None

    prompts, files = noted.prompts, noted.files
    scanned = [span.first(_OPENING_SIZE), span] if span.size > _SCAN_SIZE else [span]
    for part in scanned:
        found_prompts, found_files = _scan(
            parse, lines_backward(part.blocks_backward(), _SCAN_SIZE)
        )
        prompts, files = prompts + found_prompts, files + found_files
    prompts = list(dict.fromkeys(prompts))
    prompts = prompts[:1] + prompts[1:][-_REMEMBERED:]
    files = list(dict.fromkeys(reversed(files)))[:_REMEMBERED]
    noted.prompts, noted.files, noted.compaction = prompts, files[::-1], {}
    noted.save()
    return _compose(session, full, prompts, files, budget)


def _scan(parse: Parse, lines_last_first: Iterable[bytes]) -> tuple[list[str], list[str]]:
    prompts: list[str] = []
    files: list[str] = []
    for line in lines_last_first:
        for row in reversed(parse(line)):
            if row.speaker is Speaker.MODEL:
                files += row.changed_files
            elif not row.is_subagents:
                entries = takewhile(lambda entry: entry.kind is not Kind.RESULT, row.entries)
                said = [e for e in entries if e.kind is Kind.PROMPT and not e.continued]
                prompts += [entry.text.strip()[:_REMEMBERED_CHARS] for entry in reversed(said)]
    return [prompt for prompt in reversed(prompts) if prompt], files[::-1]


def _compose(
    session: str, full: dict[str, float | None], prompts: list[str], files: list[str], budget: int
) -> str | None:
    """Fill the budget by importance: the command, the figures, the files, the user's words."""
    command = f"{hook_file.program()} search --from local --session {shlex.quote(session)} WORDS"
    if os.environ.get("ARCHIVER_HOME"):
        command = f"ARCHIVER_HOME={shlex.quote(home.path())} {command}"
    opening = f"This conversation was just compacted{_fullness(full)}."
    closing = f"To search everything from before it, run: {command}"
    room = budget - len(opening) - len(closing) - 1
    if room < 0:
        return closing if len(closing) <= budget else opening[:budget]

    changed = _fit("Files changed, latest first:", files, range(len(files)), room // 4)
    room -= len(changed)
    # The first prompt usually sets the task, and the latest ones are the most likely to apply.
    order = [0, *range(len(prompts) - 1, 0, -1)] if prompts else []
    said = _fit("The user's earlier messages, word for word:", prompts, order, room, cut=True)
    return f"{opening}{said}{changed}\n{closing}"


def _fullness(full: dict[str, float | None]) -> str:
    tokens, percent = full["token_count"], full["usage_percent"]
    facts = [f"{tokens:,.0f} tokens"] if tokens is not None else []
    facts += [f"{percent:g}% of the context window"] if percent is not None else []
    return f", at {', '.join(facts)}" if facts else ""


def _fit(heading: str, items: list[str], order: Iterable[int], room: int, cut: bool = False) -> str:
    """List the items that fit whole, then perhaps the start of one more."""
    room -= len(heading) + 1
    chosen, left_out = {}, []
    for index in order:
        if len(line := f"\n- {items[index]}") <= room:
            chosen[index], room = line, room - len(line)
        else:
            left_out.append(index)
    if cut and left_out and room > 100:
        chosen[left_out[0]] = f"\n- {items[left_out[0]]}"[: room - 6] + " [cut]"
    return "\n" + heading + "".join(chosen[index] for index in sorted(chosen)) if chosen else ""
