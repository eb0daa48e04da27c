"""Keeping excluded sessions out, from what can be seen without reading all their rows."""

from archiver.settings import projects
from archiver.state import hook_memory, notices
from archiver.state.decisions import Decisions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from archiver.agents.hook import AgentHook
    from archiver.settings.policy import Policy


def is_plainly_excluded(
    hook: AgentHook,
    session: str,
    transcript: str,
    policy: Policy,
    here: str | None = None,
    cwd: str | None = None,
) -> bool:
    """Check where a session began, and where its hook is. Sealing checks every row."""
    if not policy.exclude:
        return False
    began, marked = hook.project_of(transcript), Decisions(session).excluded_in
    if folder := policy.first_excluded([*marked, began, here, cwd]):
        mark(session, folder, [began, here], policy)
    return folder is not None


def mark(session: str, folder: str, its_projects: Iterable[str | None], policy: Policy) -> None:
    """Keep a session out even after the client drops the rows that show why."""
    Decisions(session).mark_excluded(folder)
    hook_memory.forget(session)
    if any(project and not projects.excluded(project, policy.exclude) for project in its_projects):
        notices.tell_once(
            f"{session}~excluded",
            f"session {session} is not being saved or sent, because it has been in {folder}, "
            "which `exclude` covers",
        )
