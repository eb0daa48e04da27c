"""Telling a secret from the code, the words and the placeholders that stand where one could."""

import re

# For each letter, those that commonly follow it in English and in code.
_FOLLOWERS = """
    abcdfgiklmnprstuvwxyz babcdeijlmoprstuy cacehiklmorstuy dabcdefilnorstuvy
    eabcdefghiklmnopqrstuvwxy faefilorstuy gaeghilmnorsu haeilmortu iabcdefgklmnoprstvxz jaeous
    kaeilnsw labcdefilnopstuvy mabdeilmopstu nabcdefghiklmnoprstuvwy oabcdefgiklmnoprstuvwx
    padehiloprstuwy qu rabcdefgiklmnoprstuvwy sacdefhiklmnoprstuwy tabcdefhilmnoprstuvwy
    uabcdefgilmnoprst vaeio wadehinors xaceipt yceimnpst zaeio"""
_COMMON_PAIRS = {
    (line[0] + follower).encode() for line in _FOLLOWERS.split() for follower in line[1:]
}
_PIECE = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_RUN = re.compile(rb"[A-Za-z0-9]+")
_VOWEL = re.compile(rb"[aeiouy]")

_PLACEHOLDER = re.compile(
    rb"""(?ix)
    \A(?: [<{\[(,:}\]=] | [$%@:]\w+%?\Z | (?-i: ~?\.{0,2}/[A-Z]?[a-z_.-]{2,}/[a-z_.-]{3} ) )
    | :// | [$\#]\{[a-z_ ]{2} | [$%]\([a-z_ ]{3} | \{\{ | \{\w*\}\Z | %s\Z
    | \.\.\. | \xe2\x80\xa6 | \*\*\* | xxxxx | \byour[_ -]? | placeholder | redacted
    | example | changeme | dummy | abcdefgh | 00000000"""
)
_SECRET_WORD = re.compile(rb"(?i)pass|pwd|secret|token|key|cred|hash")
_STOCK_WORD = re.compile(
    rb"""(?ix) (?: (?:my|the|new|old|some|test|user|db)?[_-]?
    (?: pass(?:word|wd|phrase)? | pwd | pw | secret | token )
    | string | boolean | number | integer | object | undefined | required | optional | unknown
    | function | hidden | default | tiger | guest | testing | sample
    | false | true | null | none | inherit | 0x[0-9a-f]{1,8} ) [0-9?]?"""
)
_IDENTIFIER = re.compile(rb"[&*!@$]{0,2}[A-Za-z_]\w*[?!]?(?:(?:\.|::|->)[#$]?[A-Za-z_]\w*[?!]?)*")
_EXPRESSION = re.compile(_IDENTIFIER.pattern + rb"[(\[<]")


def _is_word(piece: bytes) -> bool:
    word = piece.lower()
    if len(word) < 3 or not _VOWEL.search(word):
        return False
    rare = sum(word[at : at + 2] not in _COMMON_PAIRS for at in range(len(word) - 1))
    return rare <= len(word) // 9


def _noise(value: bytes) -> tuple[int, int]:
    """Count the letters and digits that are in no word, and all of them."""
    pieces = _PIECE.findall(value[:512])
    return sum(len(piece) for piece in pieces if not _is_word(piece)), sum(map(len, pieces))


def _longest_word(value: bytes) -> int:
    return max((len(piece) for piece in _PIECE.findall(value[:512]) if _is_word(piece)), default=0)


def _is_camel_case(value: bytes) -> bool:
    words = [word for word in re.findall(rb"[A-Z][a-z]{3,}", value[:512]) if _is_word(word)]
    covered = sum(map(len, words))
    return bool(words) and covered >= 8 and covered * 2 >= len(value) and len(value) < 64


def is_placeholder(value: bytes) -> bool:
    return bool(_PLACEHOLDER.search(value) or _STOCK_WORD.fullmatch(value))


def is_generated(value: bytes, shortest: int = 12) -> bool:
    """Tell text that a machine drew at random from words, names and numbers."""
    if len(value) < shortest or value.isdigit() or b" " in value or is_placeholder(value):
        return False
    return not _is_camel_case(value) and _has_random_texture(value)


def _has_random_texture(value: bytes) -> bool:
    runs = _RUN.findall(value[:512])
    longest = max(runs, key=len, default=b"")
    noise, total = _noise(value)
    # How often letters turn to digits, or change case: about every other character, if drawn.
    changes = sum(len(_PIECE.findall(run)) - 1 for run in runs)
    is_choppy = changes >= (3 if len(runs) == 1 else 6)
    if total >= 18 and is_choppy and noise >= 6 and _longest_word(value) < 8:
        return not re.search(rb"[a-z]Key\Z|Token|Secret", value)
    is_long_run, is_one_case = len(longest) >= 12, longest.islower() or longest.isupper()
    changes_often, is_half_noise = changes * 4 >= total, noise * 2 >= total > 0
    if not re.search(rb"[0-9]", value):  # abbreviations in a name can look much the same
        return is_long_run and is_half_noise and (changes_often or is_one_case)
    if is_long_run and is_one_case:
        return bool(re.search(rb"[0-9][A-Za-z]", longest)) or noise * 4 >= total * 3
    return (is_long_run and noise * 5 >= total * 4) or (changes_often and is_half_noise)


def has_few_words(value: bytes) -> bool:
    """Judge what follows a provider's prefix, which needs less proof than other text."""
    noise, total = _noise(value)
    is_repetitive = len(set(value)) < 6 or value.isdigit()
    return is_generated(value) or not (
        is_placeholder(value) or is_repetitive or noise * 3 < total * 2
    )


def is_code(value: bytes) -> bool:
    """Tell whether unquoted text is a name, a member or a call."""
    head = _IDENTIFIER.fullmatch(value) or _EXPRESSION.match(value)
    if not head:
        return False
    if value.count(b"(") - value.count(b")") not in (0, 1) or re.search(rb"\w[#%^@~]\w", value):
        return False
    noise, total = _noise(head[0])
    if head.re is _IDENTIFIER and b"." not in value:
        return not is_generated(value) and not _ends_like_a_password(value)
    return noise * 2 <= total or (head.re is _IDENTIFIER and not is_generated(value))


def _ends_like_a_password(value: bytes) -> bool:
    return bool(re.search(rb"[a-zA-Z_](?:[0-9]+!?|!)\Z", value)) and not _SECRET_WORD.search(value)


def is_plainly_a_password(value: bytes) -> bool:
    """Tell whether text that has only a loose tie to a password's name could be nothing else."""
    if len(value) < 8 or is_placeholder(value) or b" " in value:
        return False
    has_letter = re.search(rb"[A-Za-z]{2}", value)
    has_mark = re.search(rb"[A-Za-z][0-9]{2,}[!?#$]*\Z|[0-9][!?#$]\Z|\w[#%^$!@&*]+\w*[0-9]", value)
    is_path_or_address = re.search(rb"/\w+/|@[\w-]+\.[a-z]{2}|\A-|[a-z]{3}\.[a-z]{2}", value)
    is_name = len(re.findall(rb"[_:-]", value)) > 1 or b"&&" in value
    if has_letter and has_mark and not (is_path_or_address or is_name):
        return not _EXPRESSION.match(value) or not is_code(value)
    return is_generated(value) and not is_code(value)


def could_be_a_password(value: bytes) -> bool:
    """Judge a quoted value of a password's name. People's passwords are often words."""
    if is_placeholder(value):
        return False
    if b" " in value:  # a label or a message, unless it is a passphrase
        return is_phrase(value)
    if re.search(rb"[0-9#@%^+]|[!$*&].", value):
        return not (_IDENTIFIER.fullmatch(value) and b"." in value)
    is_label = value.istitle() or value.isupper() or not value.isascii() or b"\\u" in value
    is_name = _SECRET_WORD.search(value) or re.search(rb"[./:_]", value)
    return is_generated(value) or not (is_label or is_name)


def is_phrase(value: bytes) -> bool:
    """Tell a run of unrelated words, as in a passphrase, from a sentence or a name."""
    words = re.split(rb"[ -]", value)
    grammar = re.search(rb"\b(?:the|an?|is|are|to|of|for|not|be|and|or|in|with|must|if)\b", value)
    is_plain = all(word.isalpha() and word.islower() and len(word) > 2 for word in words)
    return len(words) >= 3 and is_plain and not grammar and not _SECRET_WORD.search(value)


def is_distinctive(value: bytes) -> bool:
    """Tell whether every copy of a secret may be masked, which would ruin `postgres` or `admin`."""
    if len(value) < 10:
        return False
    if re.search(rb"[0-9]", value) and re.search(rb"[A-Za-z]", value):
        return True
    return is_generated(value) or (len(value) >= 20 and is_phrase(value))
