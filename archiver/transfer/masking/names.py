"""What a variable's or a field's name says of its value. The hook uses this too."""

PASSWORD = "password"
"""People choose it, so it may be short, or made of words."""
KEY = "key"
"""A machine makes it, so it looks generated."""

_PASSWORD_WORDS = frozenset("pass pw pwd pin psk mnemonic requirepass masterauth".split())
_PASSWORD_ENDINGS = (
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "storepass",
    "sshpass",
    "pgpass",
)
_KEY_WORDS = frozenset("""auth authorization cred creds pat salt pepper jwt seed bearer""".split())
_KEY_ENDINGS = ("secret", "token", "key", "credential")

# A word before the last that makes a name no secret's: PUBLIC_KEY, nextPageToken.
_HARMLESS_BEFORE = frozenset(
    """public pub tag publishable cache foreign sort partition row idempotency object page
    next continuation pagination cursor sync resume cancel cancellation translation
    message i18n storage lookup index unique map dict query routing host gpg fingerprint
    site checkpoint change""".split()
)
# A word after it that does: PASSWORD_FILE, secretName.
_HARMLESS_AFTER = frozenset(
    """file files path dir folder name names url uri id ids type types count limit len
    length size field env var header prefix suffix endpoint arn ref at expiry expires
    expiration regex re pattern label hint policy source usage sock socket host port
    user username email mode method provider scheme alg algorithm format version error
    message text title description placeholder required enabled timeout ttl class
    handler manager store index param attribute fingerprint chars characters alphabet
    command cmd domain issuer audience time date sha md5 checksum digest prompt reset
    rule rules helper backend vault address encryption""".split()
)


def words_of(name: str) -> list[str]:
    """Split `dbPassword`, `DB_PASSWORD_2` or `x-api-key` into lower-case words."""
    spaced = []
    for index, letter in enumerate(name):
        before, after = name[index - 1 : index], name[index + 1 : index + 2]
        if letter.isupper() and (before.islower() or (before.isupper() and after.islower())):
            spaced.append(" ")
        spaced.append(letter if letter.isalpha() else " ")
    return "".join(spaced).lower().split()


def kind_of(name: str) -> str | None:
    """Return PASSWORD or KEY for a secret's name, and None for any other."""
    words = words_of(name)
    for index in reversed(range(len(words))):
        if words[index] in _HARMLESS_AFTER:
            return None
        if kind := _kind_of_word(words[index], words[index - 1] if index else ""):
            return kind
    return None


def _kind_of_word(word: str, before: str) -> str | None:
    single = word.removesuffix("s") if not word.endswith("ss") else word
    if word in _PASSWORD_WORDS or single.endswith(_PASSWORD_ENDINGS):
        return PASSWORD
    if word == "phrase" and before in ("seed", "recovery", "secret"):
        return PASSWORD
    if word in _KEY_WORDS or single.endswith(_KEY_ENDINGS):
        return None if before in _HARMLESS_BEFORE or word.endswith(("pubkey", "publickey")) else KEY
    return None
