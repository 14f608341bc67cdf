"""Keys that expire during a run, and the profiles in ~/.aws from which they are renewed."""

import json
import re
import shlex

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_matches
from support.network import Host, Reply, be_hasty_and_keyless, by_range
from support.process import run
from support.seaweed import KEY_ID, REGION, SECRET

URL = "s3://clips/clips.deck"


def s3_error(status, code, token=""):
    """As S3's, which quotes the session token."""
    body = f"<Error><Code>{code}</Code><Message>No.</Message><Token-0>{token}</Token-0></Error>"
    return Reply(status, b'<?xml version="1.0" encoding="UTF-8"?>\n' + body.encode())


class Bucket(Host):
    """Takes one session token at a time, and calls any other expired."""

    def __init__(self, content):
        self.token = "hush-1"
        self._serve = by_range(lambda: content)
        super().__init__(self._answer)

    def _answer(self, request):
        token = request.headers["x-amz-security-token"]
        if request.headers["Authorization"] is None:
            return s3_error(403, "AccessDenied")
        return self._serve(request) if token == self.token else s3_error(400, "ExpiredToken", token)

    def last_signer(self):
        """The key id and the region."""
        signed = self.requests[-1].headers["Authorization"]
        return re.search(r"Credential=(\w+)/\d+/([\w-]+)/", signed).groups()


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    """An empty ~/.aws. Whatever asks for a role, or for a host beyond loopback, meets a mock."""
    be_hasty_and_keyless(monkeypatch)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    with Host(lambda _: Reply(404)) as elsewhere:
        for name in ("AWS_METADATA_ENDPOINT", "HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        yield tmp_path / ".aws"
    assert elsewhere.requests == []


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Every other clip is too far from the last to be read in one request with it."""
    return datasets.generated(tmp_path_factory.mktemp("clips"), [1500] * 12)


@pytest.fixture(scope="module")
def content(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("deck") / "clips.deck"
    assert run("export", *dataset.arguments, "--format", "deck", "--out", out).returncode == 0
    return out.read_bytes()


@pytest.fixture
def bucket(content, monkeypatch):
    with Bucket(content) as bucket:
        monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.url)
        yield bucket


def keys(token, key_id="KEY"):
    return (
        f"aws_access_key_id = {key_id}\naws_secret_access_key = hush\naws_session_token = {token}\n"
    )


def printed_keys(token, key_id="KEY"):
    keys = {"AccessKeyId": key_id, "SecretAccessKey": "hush", "SessionToken": token}
    return json.dumps({"Version": 1, "Expiration": "2999-01-01T00:00:00+00:00"} | keys, indent=2)


def open_deck():
    return motiondeck.open(URL, device="cpu", budget="64MiB")


def check(deck, dataset, clips):
    clips, times = np.array(clips), np.linspace(0.1, 1.9, len(clips))
    with deck.pin(clips) as pin:
        assert_matches(pin.sample(clips, times), reference.sample(dataset.motions, clips, times))


def refusal():
    done = run("info", URL)
    assert done.returncode == 2 and "hush" not in done.stderr, done.stderr
    return done.stderr


def test_a_run_outlasts_the_keys_in_the_credentials_file(aws, bucket, dataset):
    (aws / "credentials").write_text("[default]\n" + keys("hush-1"))
    with open_deck() as deck:
        check(deck, dataset, [0])
        bucket.token = "hush-2"
        (aws / "credentials").write_text("[default]\n" + keys("hush-2"))
        check(deck, dataset, [1])

        bucket.token = "hush-3"
        with pytest.raises(motiondeck.Error, match=r"ExpiredToken.*renew.*`default`") as raised:
            deck.pin([2])
        assert "hush" not in str(raised.value)
        (aws / "credentials").write_text("[default]\n" + keys("hush-3"))
        check(deck, dataset, [2])


def test_a_credential_process_runs_once_for_each_expiry(aws, bucket, dataset):
    answer, runs = aws / "an answer", aws / "runs"
    script = f"echo >> {shlex.quote(str(runs))}; cat {shlex.quote(str(answer))}"
    (aws / "config").write_text(f"[default]\ncredential_process = sh -c {shlex.quote(script)}\n")
    answer.write_text(printed_keys("hush-1"))
    with open_deck() as deck:
        check(deck, dataset, [1])
        assert len(runs.read_text()) == 1
        bucket.token = "hush-2"
        answer.write_text(printed_keys("hush-2"))
        bucket.requests.clear()
        check(deck, dataset, [0, 2, 4, 6, 8, 10])
    tokens = [request.headers["x-amz-security-token"] for request in bucket.requests]
    assert tokens.count("hush-1") > 1, "several requests were refused together"
    assert len(runs.read_text()) == 2


def test_expired_variables_are_named_as_the_cause(aws, bucket, monkeypatch):
    (aws / "credentials").write_text("[default]\n" + keys("hush-1"))
    for name, value in [
        ("ACCESS_KEY_ID", "K"),
        ("SECRET_ACCESS_KEY", "hush"),
        ("SESSION_TOKEN", "t"),
    ]:
        monkeypatch.setenv(f"AWS_{name}", value)
    message = refusal()
    assert "400 Bad Request (ExpiredToken)" in message and "a profile in ~/.aws" in message
    assert "check the URL" not in message


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (s3_error(403, "RequestTimeTooSkewed"), "(RequestTimeTooSkewed); set this machine's clock"),
        (s3_error(404, "NoSuchBucket"), "404 Not Found (NoSuchBucket)"),
        (s3_error(503, "SlowDown"), "(SlowDown), so it is overloaded or down (after 2 retries"),
        (s3_error(400, "hush\x1b[2J"), "400 Bad Request; check"),
        (s3_error(403, "AccessDenied"), "(AccessDenied); it was read anonymously"),
    ],
)
def test_an_error_gives_the_buckets_code(reply, words, monkeypatch):
    with Host(lambda _: reply) as host:
        monkeypatch.setenv("AWS_ENDPOINT_URL", host.url)
        assert words in refusal()


def test_a_profile_is_read_as_the_aws_cli_reads_it(aws, bucket, monkeypatch):
    def signer():
        done = run("info", URL)
        assert done.returncode == 0, done.stderr
        return bucket.last_signer()

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "my lab")
    config = f"[default]\n{keys('hush-1', 'DEFAULT')}\n[my lab]\nregion = wrong-1\n"
    config += '[profile "my lab"] # ours\n  ; a comment\n  Region: eu-west-3\n'
    config += f"  endpoint_url={bucket.url}\n"
    config += "  s3 =\n    region = wrong-2\n\n    max_queue_size = 9\n" + keys("hush-1", "CONFIG")
    (aws / "config").write_text(config.replace("\n", "\r\n"))
    assert signer() == ("CONFIG", "eu-west-3")

    (aws / "answer").write_text(printed_keys("hush-1", "PROCESS"))
    (aws / "config").write_text(f"{config}credential_process = cat '{aws}/answer'\n")
    assert signer() == ("PROCESS", "eu-west-3")

    (aws / "moved").write_text(f"[my lab]\n{keys('hush-1', 'FILE')}[other]\n{keys('x', 'OTHER')}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/moved")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    assert signer() == ("FILE", "us-west-2")

    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.url)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert "unset AWS_SKIP_SIGNATURE" in refusal()
    assert bucket.requests[-1].headers["Authorization"] is None


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("sso_session = lab", "`default` has neither keys nor a credential_process"),
        ("aws_access_key_id = KEY", "give it both"),
        (keys("hush é"), "stray character"),
        (keys("hush-1") + "region = eu west", "its region is malformed"),
        ("credential_process = exit 3 # hush", "credential_process failed (exit status: 3)"),
        ("credential_process = echo hush", "printed no JSON"),
        ("""credential_process = echo '{"Version": "hush"}'""", "printed no JSON"),
    ],
)
def test_a_profile_that_will_not_do(aws, bucket, profile, words):
    (aws / "config").write_text(f"[default]\n{profile}\n")
    assert words in refusal()


def test_a_real_s3_server_takes_a_profiles_keys(aws, seaweed, content, dataset, monkeypatch):
    seaweed.put("clips.deck", content)
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed.url)
    profile = f"[default]\nregion = {REGION}\naws_access_key_id = {KEY_ID}\n"
    (aws / "credentials").write_text(f"{profile}aws_secret_access_key = hush\n")
    assert "(SignatureDoesNotMatch)" in refusal()
    (aws / "credentials").write_text(f"{profile}aws_secret_access_key = {SECRET}\n")
    with open_deck() as deck:
        check(deck, dataset, [0, 5])
