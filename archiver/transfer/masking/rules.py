"""Finding secrets: a fast pass says where one could start, and a closer look decides."""

import re
from collections.abc import Iterator
from functools import cache

import re2

from archiver.format import keys
from archiver.transfer.masking import (
    assignments,
    commands,
    neighbours,
    private_keys,
    providers,
    values,
    web,
)
from archiver.transfer.masking.findings import Secret
from archiver.transfer.masking.providers import Provider
from archiver.transfer.masking.syntax import COLOUR, MaskingRule, starts_word

_JUDGEMENT = 1
"""Raise it when a function that decides is changed, so that what was sent is looked at again."""
_FLOOD, _REACH_IN_A_FLOOD = 200, 400
_TOKEN_BEFORE = re.compile(rb"(?<!\\)[A-Za-z0-9_~.-]{1,100}\Z")


def _rule_of(provider: Provider) -> MaskingRule:
    def secrets(match: re.Match[bytes]) -> list[Secret]:
        data, start = match.string, match.start()
        if provider.is_infix:
            before = _TOKEN_BEFORE.search(data, max(start - 100, 0), start)
            start = before.start() if before else start
        elif not starts_word(data, start):
            return []
        body = data[start : match.end()] if provider.is_infix else match["rest"]
        if len(body) < (20 if provider.is_infix else 12) or not values.has_few_words(body):
            return []
        return [[(start, match.end("start")), match.span("rest")]]

    start = f"(?P<start>{provider.start}){COLOUR}*"
    return MaskingRule(start, provider.hint, f"(?P<rest>{provider.rest})", secrets)


class _Pass:
    """One search for the starts of some rules."""

    def __init__(self, rules: list[MaskingRule]) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.max_mem = 48 << 20
        options.never_capture = True
        triggers = [
            re.sub(r"\(\?P<\w+>", "(?:", f"(?:{rule.start}){rule.hint}").encode() for rule in rules
        ]
        self._rules = rules
        self._any_rule = re2.compile(b"|".join(triggers), options)
        self._which_rules = re2.Set.MatchSet(options)
        for trigger in triggers:
            self._which_rules.Add(trigger)
        self._which_rules.Compile()

    def find(self, data: bytes) -> Iterator[Secret]:
        position = false_starts = 0
        while True:
            # In a flood of false starts, each would otherwise be followed to the flood's end.
            end = position + _REACH_IN_A_FLOOD if false_starts > _FLOOD else len(data)
            trigger = self._any_rule.search(data, position, min(end, len(data)))
            if not trigger and end >= len(data):
                return
            if not trigger:
                false_starts = 0
                continue
            start = trigger.start()
            secrets = self._secrets_at(data, start, min(trigger.end() + 300, end), end)
            yield from secrets
            false_starts = false_starts + 1 if not secrets and start - position < 200 else 0
            position = max(start + 1, secrets[-1][-1][1] if secrets else 0)

    def _secrets_at(self, data: bytes, start: int, trigger_end: int, end: int) -> list[Secret]:
        for index in sorted(self._which_rules.Match(data[start:trigger_end]) or ()):
            rule: MaskingRule = self._rules[index]
            match = rule.pattern.match(data, start, end)
            if match and (secrets := rule.secrets(match)):
                return secrets
        return []


@cache
def _groups() -> list[list[MaskingRule]]:
    """In one pass, the two groups' states would multiply until they outgrew RE2's cache."""
    contexts = (private_keys, web, assignments, neighbours, commands)
    return [list(map(_rule_of, providers.table())), [r for kind in contexts for r in kind.RULES]]


@cache
def _passes() -> list[_Pass]:
    return list(map(_Pass, _groups()))


@cache
def fingerprint() -> str:
    patterns = ((rule.start, rule.hint, rule.rest) for group in _groups() for rule in group)
    return keys.short_hash(_JUDGEMENT, *patterns)


def find(data: bytes) -> Iterator[Secret]:
    """Yield the secrets, in no order. Two may overlap."""
    for each in _passes():
        yield from each.find(data)
