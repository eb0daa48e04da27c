"""Finding which of the secrets in a hook's environment its session holds."""

from contextlib import suppress

from archiver.capture.survey import Survey
from archiver.errors import Damaged
from archiver.format import keys
from archiver.format.manifest import Manifest


def keep_those_in(survey: Survey, manifest: Manifest) -> None:
    """Record the ones that occur, so that every later upload masks them. The rest are forgotten."""
    state, given = survey.state, survey.header.secrets
    wanted = frozenset(given).difference(survey.decisions.secrets)
    if not wanted:
        return
    from archiver.transfer.masking import copies

    searched = set()
    if survey.previous and state.searched_for == keys.short_hash(*given):
        searched = {segment.key for segment in survey.previous.segments}
    search, found = copies.search_for(wanted), set[str]()
    for file in manifest.files:
        end_of_last = b""
        for segment in file.segments:
            if segment.key not in searched:
                with suppress(Damaged):
                    content = survey.stored.read(segment)
                    found.update(secret for _, secret in search.find(end_of_last + content))
                    end_of_last = b"" if content.endswith(b"\n") else content[-8192:]
    survey.decisions.mark_secrets(found)
    state.searched_for = keys.short_hash(*given)
