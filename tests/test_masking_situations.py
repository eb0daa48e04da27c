"""The situations in which secrets enter a transcript, and their copies."""

import base64
import json
import random
import re
import string
import uuid
from collections import Counter
from urllib.parse import quote

import pytest

from archiver.transfer.masking import providers
from tests.support.client import Client, bash
from tests.support.docs import ROOT
from tests.support.machine import everything_in, files_in
from tests.test_masking import KEY_LINES, PLACES, TOKEN, mask, noise, traces

HEX, LOWER = "0123456789abcdef", string.ascii_lowercase + string.digits
SIGNS = "q7!Rk%2v&Lp9(Zx"
HUMAN = "TinyWombat2041"
END_OF_KEY = "-----END RSA PRIVATE" + " KEY-----"

IN_TEXT = [
    ("API_KEY={}", "live_" + noise(32, LOWER)),
    ("db:\n  password: {}\n  port: 1", SIGNS),
    ("$env:STRIPE_SECRET = '{}'", noise(24)),
    ("set -gx DEPLOY_TOKEN {}", noise(24)),
    ("SMTP_PASS={}", "opensesame"),
    ("{}", "sb_secret_" + noise(31)),
    ('{{"value": "{}", "name": "MAIL_PASSWORD"}}', HUMAN),
    ('<property name="hibernate.connection.password" value="{}"/>', HUMAN),
    ("<key>ApiToken</key>\n<string>{}</string>", noise(30)),
    ("| Setting | Value |\n| API token | {} |", noise(30)),
    ("id,email,password\n1,a@b.test,{}\n", HUMAN),
    ("kind: Secret\ndata:\n  anything: {}\n", base64.b64encode(noise(18).encode()).decode()),
    (
        '"auths": {{"r.test": {{"auth": "{}"}}}}',
        base64.b64encode(b"ci:" + noise(21).encode()).decode(),
    ),
    ("db.test:5432:shop:app:{}", HUMAN),
    ("requirepass {}", noise(20)),
    ("Unseal Key 1: {}", noise(44)),
    ("mysql -h db -u root -p{} shop", HUMAN),
    ("redis-cli -h cache -a {} ping", noise(20)),
    ("docker login -u ci -p {} r.test", noise(20)),
    ("echo '{}' | sudo -S reboot", HUMAN),
    ("gh secret set DEPLOY --body {}", noise(20)),
    ("htpasswd -bc users ada {}", HUMAN),
    ("openssl rsa -in k -passin pass:{}", HUMAN),
    ("ALTER USER app IDENTIFIED BY '{}';", SIGNS),
    ("curl --user ci:{} https://x.test", HUMAN),
    ("Authorization: Token {}", noise(40, HEX)),
    ("Set-Cookie: remember={}; Path=/", noise(32)),
    ("https://{}@git.test/shop.git", noise(40, HEX)),
    ("app:{}@tcp(db:3306)/shop", HUMAN),
    ("Server=db;Uid=app;Pwd={};Encrypt=yes", HUMAN),
    ("https://blob.test/a?sv=1&sig={}", noise(44)),
    ("https://hooks.chat.test/in/{}", noise(32)),
    ("client.setPassword('{}');", HUMAN),
    ("smtp.login('ada', '{}')", HUMAN),
    ('ENV.fetch("MAIL_TOKEN") {{ "{}" }}', noise(24)),
    ("password: ${{DB_PASSWORD:-{}}}", HUMAN),
    ('#define WIFI_PASSWORD "{}"', HUMAN),
    ('\x1b[34m"token"\x1b[0m: \x1b[32m"{}"\x1b[0m', noise(24)),
    ("ghp_\x1b[0m{}", noise(36)),
    ("My password for the router is {}, try it.", HUMAN),
    ("{}\n" + "\n".join([*KEY_LINES[1:], END_OF_KEY]), KEY_LINES[0]),
    ('{{"kty": "EC", "d": "{}"}}', noise(43)),
]


@pytest.mark.parametrize("place", PLACES)
def test_each_situation_is_masked_in_each_place(place):
    missed = []
    for template, secret in IN_TEXT:
        masked = mask(PLACES[place](template.format(secret)))
        assert place == "a sidecar" or json.loads(masked)
        missed += [template] if traces(secret, masked) else []

    # A patch has each line in a string of its own.
    assert [each for each in missed if place != "a patch" or "\n" not in each] == []


@pytest.mark.parametrize("template", ["API_KEY=live_{}", "  password: x{}", "token: '{}'"])
def test_what_a_value_happens_to_spell_does_not_matter(template):
    alphabet = LOWER + "!#%&()*+;<=>?@[]^~" if "password" in template else LOWER
    values = [noise(32, alphabet, seed) for seed in range(1000)]

    assert sum(value[-12:] in mask(template.format(value)) for value in values) <= 10


@pytest.mark.parametrize(
    "code",
    [
        "credentials: SignInWithOAuthCredentials",
        "self, private_key: ed25519.Ed25519PrivateKey",
        "a.password=t.pw,b.token=n(1),c.secret=o||r",
        'if (typeof this.password === "function") {',
        '"nextPageToken": "' + noise(40) + '"',
        "PUBLIC_KEY=" + noise(40),
        'METHODS = ["password", "ecdsa-sha2-nistp256"]',
        "password_encryption = scram-sha-256",
        "docker run -u 1000:1000 -p 8080:8080 shop",
        "date -u +%Y-%m-%dT%H:%M:%S",
        "Fixed the token refresh in " + noise(40, HEX),
        "cache key: setup-x86_64-linux-" + noise(20, HEX),
        '"password": "Mot de passe"',
        "AKIA" + "IOSFODNN7EXAMPLE",
    ],
)
def test_more_ordinary_code_is_left_alone(code):
    for place in ("a sidecar", "a string"):
        assert mask(text := PLACES[place](code)) == text


def drawn(parsed, draw):
    """Return random text that a parsed expression matches."""
    text = ""
    for kind, detail in parsed:
        if kind.name == "LITERAL":
            text += chr(detail)
        elif kind.name == "RANGE":
            text += chr(draw.randint(*detail))
        elif kind.name == "IN":
            sizes = [item[1] - item[0] + 1 if its.name == "RANGE" else 0.1 for its, item in detail]
            text += drawn(draw.choices(detail, sizes), draw)
        elif kind.name == "BRANCH":
            text += drawn(draw.choice(detail[1]), draw)
        elif kind.name == "MAX_REPEAT":
            text += "".join(drawn(detail[2], draw) for _ in range(detail[0]))
    return text


def test_each_line_of_the_providers_table_masks_its_own_format():
    draw, missed = random.Random(1), Counter()
    for provider in providers.table() * 20:
        token = drawn(re._parser.parse(provider.start + provider.rest), draw)
        token = noise(20, seed=draw.random()) + token if provider.is_infix else token
        missed[provider.name] += bool(traces(token[-8:], mask(f"try {token} now")))

    assert {name: misses for name, misses in missed.items() if misses > 1} == {}


def test_no_literal_in_the_project_looks_like_a_live_key():
    sources = [*ROOT.glob("[!.]*/**/*.py"), *ROOT.glob("[!.]*/**/*.txt"), *ROOT.glob("docs/*.md")]
    formats = [re.compile(rf"\b{p.start}{p.rest}") for p in providers.table() if not p.is_infix]
    texts = {path.name: path.read_text() for path in sources if "format1" not in path.parts}

    assert [
        (name, found[0])
        for name, text in texts.items()
        for each in formats
        for found in each.finditer(text)
        if mask(found[0]) != found[0]
    ] == []


@pytest.mark.parametrize("flood", ["key=", "token ", "password:", "://a:", "login ", "-u a:"])
def test_a_secret_after_a_flood_of_false_starts_is_found(flood):
    assert HUMAN not in mask(flood * 2000 + f"\nDB_PASSWORD={HUMAN}")


class TestOnceKnown:
    def sent(self, machine, session, bucket, **env):
        machine.hook(session, env=env)
        machine.settle()
        return everything_in(bucket)

    def test_every_copy_is_masked_in_the_session_and_its_sidecars(self, machine, bucket):
        secret = 'x9"Kq/2m+Zp\\7Lw4é'
        session = machine.session().says(f"Try {secret} first").replies(f"I will use {secret}.")
        session.subagent("a1").says(json.dumps({"x": secret}))
        session.tool_result("out.txt", f"{secret} {quote(secret, safe='')}".encode())
        session.uses("Bash", f"DB_PASSWORD='{secret}'", command="cat .env").compacts()
        session.says(base64.b64encode(secret.encode()).decode())

        sent = self.sent(machine, session, bucket)

        assert (
            "Kq" not in sent
            and "7Lw4" not in sent
            and base64.b64encode(b'x9"Kq/').decode() not in sent
        )
        assert all(map(json.loads, machine.get(session.id, "--from", "team").splitlines()))
        assert machine.greeting(session) == ""

    def test_it_stays_known_after_the_client_drops_the_row(self, machine, session, bucket):
        self.sent(machine, session.uses("Bash", f"DB_PASSWORD={HUMAN}"), bucket)
        machine.lose_state()
        session.path.write_bytes(b"")

        assert HUMAN not in self.sent(machine, session.says(f"Type {HUMAN} there."), bucket)

    def test_a_plain_word_and_an_id_are_not_masked_everywhere(self, machine, session, bucket):
        session.says(f"DB_PASSWORD=postgres\nAUTH_TOKEN={session.id}").says("I like postgres.")
        self.sent(machine, session, bucket)

        rows = list(map(json.loads, machine.get(session.id, "--from", "team").splitlines()))
        assert rows[-1]["message"]["content"] == "I like postgres."
        assert {row["sessionId"] for row in rows} == {session.id}

    @pytest.mark.parametrize("command", ["cat /run/secrets/db_password", "openssl rand -hex 16"])
    def test_a_result_is_a_secret_if_the_call_asked_for_one(
        self, machine, session, bucket, command
    ):
        secret, commit = noise(32, HEX), noise(40, HEX)
        session.uses("Bash", secret, command=command).uses(
            "Bash", commit, command="git rev-parse @"
        )

        sent = self.sent(machine, session, bucket)

        assert secret not in sent and commit in sent

    def test_the_hooks_environment_is_known_and_written_nowhere(self, machine, session, bucket):
        seen, unseen, plain = noise(24), noise(25), str(uuid.uuid4())
        env = {"BILLING_TOKEN": seen, "OTHER_SECRET": unseen, "BUILD_ID": plain}
        sent = self.sent(machine, session.says(f"I see {seen} and {plain}"), bucket, **env)
        machine.lose_state()

        assert seen not in sent + self.sent(machine, session.says(f"Again {seen}"), bucket)
        assert plain in sent
        # The store and its index have the transcript's own text.
        records = (p for p in files_in(machine.archiver_home) if p.parent.name != "cache")
        own = b"".join(p.read_bytes() for p in records if p.suffix != ".zst")
        assert seen.encode() not in own and unseen.encode()[-6:].hex().encode() not in own
        assert (
            len(
                json.loads(next(machine.archiver_home.glob("decisions/sessions/*")).read_text())[
                    "secrets"
                ]
            )
            == 1
        )

    @pytest.mark.parametrize("known_from", ["a later row", "the environment"])
    def test_the_user_is_told_when_a_copy_has_already_gone(
        self, machine, session, bucket, known_from
    ):
        secret = noise(24)
        assert secret in self.sent(machine, session.says(f"Here: {secret}"), bucket)
        env = {"MY_TOKEN": secret} if "environment" in known_from else {}
        self.sent(machine, session.says("More." if env else f"MY_TOKEN={secret}"), bucket, **env)

        told = machine.greeting(session)
        assert "archiver redact --from team" in told and secret not in told
        assert secret not in (machine.archiver_home / "archiver.log").read_text()
        machine("redact", "--from", "team", "--yes")
        assert secret not in everything_in(bucket)
        assert machine("push", "--all").err == ""


def test_a_masked_session_resumes_in_the_real_client(machine, client, bucket, new_machine):
    machine("install")
    env = {"BILLING_TOKEN": noise(24)}
    session = client.prompt(f"Use {TOKEN}.", bash("printenv | grep BILLING | cut -d= -f2"), env=env)
    machine.settle()
    bob = new_machine("bob")
    bob("restore", session, "--from", bucket, "--cwd", ".")

    (bobs_client := Client(bob)).prompt("Go on.", resume=session)
    bobs_client.close()

    assert f"Use {'*' * 40}." in bobs_client.requests[0]
    assert re.search(r"[^*]\*{24}[^*]", bobs_client.requests[0])
    assert TOKEN not in everything_in(bucket) and env["BILLING_TOKEN"] not in everything_in(bucket)


def test_a_page_is_masked_unless_asked_otherwise(machine, bucket):
    with (machine.archiver_home / "config.toml").open("a") as config:
        config.write('mask_patterns = ["ACME-[0-9]+"]')
    session = machine.session(project="/clients/ACME-77").says(f"Type {HUMAN} or {TOKEN}")
    session.subagent("a1").says(f"PGPASSWORD={HUMAN}")
    machine.hook(session.compacts())

    for flags in ([], ["--no-mask"]):
        machine("show", session.id, "--html", "session.html", *flags)
        machine("stats", "--html", "stats.html", *flags)
        pages = "".join(path.read_text() for path in machine.project.glob("*.html"))
        assert [secret in pages for secret in (HUMAN, TOKEN, "ACME-77")] == [bool(flags)] * 3
    assert machine.get(session.id) == session.data
