"""Secrets are masked wherever a transcript puts them, and nothing else is."""

import base64
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archiver.format import cutting
from archiver.transfer.masking.masker import Masker
from tests.support.machine import everything_in, manifests_in

ALPHANUMERIC = string.ascii_letters + string.digits


def noise(length, alphabet=ALPHANUMERIC, seed=0):
    return "".join(random.Random(f"{seed} {length}").choices(alphabet, k=length))


TOKEN = "ghp_" + noise(36)
KEY_LINES = [
    base64.b64encode(random.Random(n).randbytes(48 if n < 4 else 7)).decode() for n in range(5)
]
PRIVATE_KEY = "\n".join(
    ["-----BEGIN RSA PRIVATE" + " KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"]
)
SECRETS = [
    ("{}", TOKEN),
    ("{}", "AKIA" + noise(16, string.ascii_uppercase)),
    ("key {} end", "sk-ant-api03-" + noise(90)),
    ("{}", "sk-" + noise(48)),
    ("{}", "xoxb-1234567890-" + noise(24)),
    ("?key={}", "AIza" + noise(35)),
    ("\x1b[32m{}\x1b[0m", "sk_live_" + noise(24)),
    ("{}", f"eyJ{noise(17)}.eyJ{noise(40)}.{noise(43)}"),
    ("postgres://app:{}@db:5432/shop", "s3cr@t-pässword"),
    ("redis://:{}@cache", "swordfish"),
    ("DB_PASSWORD={}", "hunter2"),
    ("export DB_PASSWORD='{}'", "correct horse battery"),
    ("PGPASSWORD={} psql", "supersecret"),
    ("MYSQL_PWD={}", "Tr0ub4dor&3(x)"),
    ("aws_secret_access_key = {}", "/" + noise(39, ALPHANUMERIC + "/+")),
    ("AccountName=x;AccountKey={};EndpointSuffix=core", noise(86, ALPHANUMERIC + "/+") + "=="),
    ('"apiKey": "{}",', noise(32, "0123456789abcdef")),
    ("  password: {}", "Summer2024!"),
    ('os.environ["TOTP_SECRET"] = "{}"', noise(16, string.ascii_uppercase + "234567")),
    ('password: str = "{}"', "opensesame"),
    ("<password>{}</password>", noise(14)),
    ("deploy --token {} --now", noise(24)),
    ("Authorization: Bearer {}", noise(30)),
    ("STRIPE_KEY={}", noise(28)),
]
PLACES = {
    "a sidecar": lambda text: text,
    "a string": lambda text: json.dumps({"text": text}, ensure_ascii=False),
    "after a line break": lambda text: json.dumps({"text": f"one\n{text}\ntwo"}),
    "JSON in a string": lambda text: json.dumps({"text": json.dumps({"stdout": f"one\n{text}\n"})}),
    "numbered lines": lambda text: json.dumps(
        {"text": "".join(f"{n:6}→{x}\n" for n, x in enumerate(text.split("\n")))}
    ),
    "numbers and tabs": lambda text: json.dumps(
        {"text": "".join(f"{n}\t{x}\r\n" for n, x in enumerate(text.split("\n")))}
    ),
    "a patch": lambda text: json.dumps({"lines": ["+" + line for line in text.split("\n")]}),
}


def mask(text, *patterns):
    masked, _ = Masker(patterns=patterns).mask(text.encode() + b"\n")
    assert len(masked) == len(text.encode()) + 1
    return masked.decode()[:-1]


def traces(secret, text):
    return [
        piece for start in range(len(secret) - 4) if (piece := secret[start : start + 5]) in text
    ]


@pytest.mark.parametrize("place", PLACES)
def test_each_kind_of_secret_is_masked_in_each_place(place):
    for template, secret in SECRETS:
        masked = mask(PLACES[place](template.format(secret)))
        assert traces(secret, masked) == [], masked
        assert place == "a sidecar" or json.loads(masked)

    masked = mask(PLACES[place](PRIVATE_KEY))
    assert [traces(line, masked) for line in KEY_LINES] == [[]] * 5
    assert "END RSA PRIVATE KEY" in masked and (place == "a sidecar" or json.loads(masked))


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (ALPHANUMERIC, 20),
        (ALPHANUMERIC + "/+", 40),
        (ALPHANUMERIC + "_-", 32),
        ("0123456789abcdef", 32),
        (string.ascii_lowercase + string.digits, 24),
    ],
)
def test_generated_values_are_masked_whatever_they_happen_to_spell(alphabet, length):
    values = [noise(length, alphabet, seed) for seed in range(2000)]

    for template in ("API_TOKEN={}", "aws_secret_access_key = {}"):
        assert [value for value in values if value in mask(template.format(value))] == []


@pytest.mark.parametrize(
    "code",
    [
        "password = request.form['password']",
        "token = self.get_token(user)",
        "const secret = process.env.JWT_SECRET;",
        "password: string;",
        "def login(password: Optional[str] = None, token=access_token):",
        'DB_PASSWORD=${DB_PASSWORD} API_KEY=$OPENAI_API_KEY TOKEN="<your-token>"',
        "PASSWORD_FILE=/run/secrets/db PWD=/home/ada/shop2",
        '"password": "Enter your password"',
        '{"input_tokens":123456,"token":12345678,"max_tokens": 1000000}',
        "--- PASS: TestCheckLiveness_Stale2 (0.00s)",
        "http://localhost:3000/@vite/client https://user:${PASS}@host",
        "secret_key = settings.oauth2_secret_key",
        "task-abcdefghijklmnopqrstuvwxyz0123456789",
        "Basic authentication/authorization",
        "if line == '-----BEGIN PRIVATE KEY-----': return parse_the_key(line)",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert mask(code) == code
    assert mask(row := json.dumps({"text": code})) == row


def test_signatures_and_images_are_untouched():
    chance = f"{noise(30)}/AKIA{noise(16, string.ascii_uppercase)}/{noise(30)}"
    for row in (
        {"signature": chance},
        {"source": {"data": chance}},
        {"url": f"data:image/png;base64,{noise(300)}{chance}"},
    ):
        assert mask(text := json.dumps(row), "AKIA") == text
    assert TOKEN not in mask(json.dumps({"signature": "x", "data": TOKEN}))


def test_a_teams_pattern_sees_escaped_line_breaks():
    assert mask(r'{"a":"x\nACME-1234\n"}', r"\bACME-\d+") == r'{"a":"x\n*********\n"}'
    assert mask('{"a":"pin 12","b":345,"c":"x"}', r"pin\s?\S+") == '{"a":"******","b":345,"c":"x"}'


FRAGMENTS = [
    "token=",
    "PASSWORD=",
    '"',
    "\\",
    "\n",
    "é",
    "😀",
    "\x1b",
    ":",
    "@",
    "://",
    "n",
    "u00",
    "A1b2C3d4",
    TOKEN,
    PRIVATE_KEY[:100],
    "'",
    " ",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(TEXTS | st.just("password"), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(VALUES, st.booleans(), st.sampled_from([r"\d+", "n.", ".{3}", r"u0\S*", "é."]))
def test_rows_stay_valid_json(value, ascii_only, pattern):
    assert json.loads(
        mask(json.dumps({"row": value}, ensure_ascii=ascii_only), pattern)
    ).keys() == {"row"}


def test_a_destinations_copy_is_masked_everywhere_and_get_says_so(machine, bucket):
    session = machine.session().says(f"Use {TOKEN} please").replies("Fine.")
    session.subagent("a1").says(TOKEN)
    session.tool_result("key.txt", PRIVATE_KEY.encode())
    machine.hook(session, custom_instructions=f"keep {TOKEN}")
    machine("push")

    assert traces(TOKEN, everything_in(bucket)) == [] and KEY_LINES[1] not in everything_in(bucket)
    assert manifests_in(bucket)[0]["masked"] == 5
    done = machine("get", session.id, "--from", "team")
    assert (
        done.stdout == session.data.replace(TOKEN.encode(), b"*" * 40)
        and "5 secrets masked" in done.err
    )
    done = machine("get", session.id)
    assert (done.stdout, done.err) == (session.data, "")


def test_a_secret_that_two_snapshots_or_two_segments_split_is_masked(machine, session, bucket):
    data = session.says(f"Use {TOKEN} please").data
    session.path.write_bytes(data[: data.index(TOKEN.encode()) + 12])
    machine.hook(session)
    machine("push")
    session.path.write_bytes(data)
    session.tool_result(
        "one-line.txt", b"x " * (cutting.MAX_SEGMENT_SIZE // 2 - 10) + TOKEN.encode()
    )
    session.tool_result(
        "lines.txt", b"x\n" * (cutting.USUAL_SEGMENT_SIZE // 2 - 80) + PRIVATE_KEY.encode()
    )
    machine.hook(session)
    machine("push")

    stored = everything_in(bucket)
    assert traces(TOKEN, stored) == [] and not any(line in stored for line in KEY_LINES)


def test_only_new_bytes_are_masked_and_a_new_pattern_applies_to_all(machine, session, bucket):
    machine.hook(session.says(TOKEN))
    machine("push")
    [first] = machine.store.rglob("*.zst")
    sound = first.read_bytes()
    first.write_bytes(bytes(len(sound)))  # reading it again would now fail
    machine.hook(session.says("More."))
    machine("push")

    first.write_bytes(sound)
    with (machine.archiver_home / "config.toml").open("a") as config:
        config.write('mask_secrets = false\nmask_patterns = ["c.rt"]\n')
    machine.hook(session)
    machine("push")
    assert machine.get(session.id, "--from", "team") == session.data.replace(b"cart", b"****")
