"""With no token, a server answers its own user and root, and no other user of the machine."""

import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import motiondeck
from support.process import PATIENCE_S, eventually, refused, run, succeeded
from support.settings import BINARY
from support.users import OTHER, OWNER, need_root, tunnel

OVERFLOW_UID = int(Path("/proc/sys/kernel/overflowuid").read_text())
# It opens the deck first, since another user may not be able to read the package.
TRAINER = """
    import os, sys, motiondeck
    deck = motiondeck.open(device="cpu", budget="64MiB")
    if len(sys.argv) > 1:
        os.setuid(int(sys.argv[1]))
    print("listening on", deck.serve(0).url, flush=True)
    sys.stdin.read()
"""


def ask(url, path, method="GET", **options):
    return httpx.request(method, url + path, timeout=PATIENCE_S, trust_env=False, **options)


def assert_says_how_to_be_let_in(message):
    for words in (f"you are user {OTHER}", "--token", "--no-auth", "no_auth=True"):
        assert words in message


def trainer(*arguments):
    return [sys.executable, "-c", textwrap.dedent(TRAINER), *map(str, arguments)]


@contextmanager
def started(command, folder):
    """Gives the URL that a server prints, and what it has logged by then."""
    env = os.environ | {"PYTHONPATH": str(Path(motiondeck.__file__).parents[1])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=env, cwd=folder, stderr=log, **pipes) as process,
    ):
        try:
            line, logged = process.stdout.readline(), (folder / "log").read_text()
            assert line.startswith("listening on "), logged
            yield line.split()[-1], logged
        finally:
            process.kill()


@pytest.fixture(params=["command", "python"])
def start(request, serve, open_deck, demo):
    """Starts a server of either kind, and gives its URL."""

    def start(token=None, no_auth=False):
        if request.param == "python":
            return open_deck(demo).serve(0, token=token, no_auth=no_auth).url
        return serve(*["--token", token] * bool(token), *["--no-auth"] * no_auth).url

    return start


def test_another_user_is_refused_on_every_route_but_health(start):
    url = start()
    spec = succeeded(ask(url, "/v1/openapi.json")).json()
    routes = [(method, path) for path, methods in spec["paths"].items() for method in methods]
    routes.remove(("get", "/v1/health"))
    others = ["/", "/ui/viewer.js", "/ui/viewer_bg.wasm", "/ui/login", "/v1/openapi.json", "/no"]
    routes += [("get", path) for path in others] + [("post", "/internal/index")]
    with tunnel(OTHER, url) as theirs:
        for method, path in routes:
            answer = ask(theirs, re.sub(r"{\w+}", "0", path), method, json={"clips": [0]})
            assert_says_how_to_be_let_in(refused(answer, 403, "forbidden"))
        with pytest.raises(InvalidStatus, match="403") as refusal:
            connect(theirs.replace("http", "ws") + "/ui/socket", proxy=None)
        assert_says_how_to_be_let_in(refusal.value.response.body.decode())
        refused(ask(theirs, "/v1/clips", headers={"Authorization": "Bearer x"}), 403, "forbidden")
        succeeded(ask(theirs, "/v1/health"))
    assert succeeded(ask(url, "/v1/stats")).json()["holders"] == []


def test_our_own_clients_pass_the_message_on(serve):
    with tunnel(OTHER, serve().url) as theirs:
        for command in ("info", "top"):
            done = run(command, theirs)
            assert done.returncode == 2
            assert_says_how_to_be_let_in(done.stderr)
        with pytest.raises(motiondeck.Error) as refusal:
            motiondeck.connect(theirs, device="cpu")
        assert_says_how_to_be_let_in(str(refusal.value))


def test_a_token_or_no_auth_lets_another_user_in(start):
    with tunnel(OTHER, start(token="secret")) as theirs:
        refused(ask(theirs, "/v1/clips"), 401, "unauthorized")
        succeeded(ask(theirs, "/v1/clips", headers={"Authorization": "Bearer secret"}))
    with tunnel(OTHER, start(no_auth=True)) as theirs:
        succeeded(ask(theirs, "/v1/clips"))


@pytest.mark.parametrize("owner", [OWNER, OVERFLOW_UID])
def test_an_ordinary_users_server_answers_that_user_and_root(owner, tmp_path):
    need_root()
    with started(trainer(owner), tmp_path) as (url, logged):
        assert logged == ""
        for uid, status in [(owner, 200), (0, 200), (OTHER, 403)]:
            with tunnel(uid, url) as theirs:
                succeeded(ask(theirs, "/v1/clips"), status)


@pytest.mark.parametrize(
    ("listened", "dialled"),
    [
        ("::1", "[::1]"),
        ("127.0.0.1", "[::ffff:127.0.0.1]"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
        ("::ffff:127.0.0.1", "[::ffff:127.0.0.1]"),
        ("127.0.0.2", "127.0.0.2"),
    ],
)
def test_every_kind_of_loopback_address(listened, dialled, open_deck, demo):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    server = open_deck(demo).serve(0, host=listened)
    assert server.viewer_link == server.url
    url = f"http://{dialled}:{urlsplit(server.url).port}"
    succeeded(ask(url, "/v1/clips"))
    with tunnel(OTHER, url) as theirs:
        assert_says_how_to_be_let_in(refused(ask(theirs, "/v1/clips"), 403, "forbidden"))


def test_a_user_who_hangs_up_before_the_server_looks_does_not_pass_as_root(serve, python):
    need_root()
    server = serve()
    script = f"""
        import os, socket
        body = b'{{"clips": [0]}}'
        head = b"POST /v1/leases HTTP/1.1\\r\\nHost: localhost\\r\\nContent-Length: %d\\r\\n\\r\\n"
        "localhost".encode("idna")
        os.setuid({OTHER})
        for _ in range(20):
            with socket.create_connection(("127.0.0.1", {urlsplit(server.url).port})) as client:
                # The second request keeps the server from seeing the end before it has answered.
                client.sendall((head % len(body) + body) * 2)
    """
    server.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: ") T " in Path(f"/proc/{server.process.pid}/stat").read_text())
        python(script)
    finally:
        server.process.send_signal(signal.SIGCONT)
    server.lease([1], owner="ours")
    assert [holder["owner"] for holder in server.stats()["holders"]] == ["ours"]
    assert server.resident() == {1}


def test_the_owner_may_finish_sending_before_the_server_looks(serve):
    server = serve()
    server.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: ") T " in Path(f"/proc/{server.process.pid}/stat").read_text())
        client = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), PATIENCE_S)
        client.sendall(b"GET /v1/openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2)
        client.shutdown(socket.SHUT_WR)
    finally:
        server.process.send_signal(signal.SIGCONT)
    with client, client.makefile("rb") as answer:
        assert answer.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    "command",
    [trainer(), [BINARY, "serve", "--port", "0", "--device", "cpu"]],
    ids=["python", "command"],
)
def test_where_users_cannot_be_told_apart_the_server_makes_a_token(command, tmp_path):
    """A user namespace with no map shows everyone, the server included, as the overflow uid."""
    if subprocess.run("unshare --user true", shell=True, capture_output=True).returncode:
        pytest.skip("needs `unshare`, and leave to make a user namespace")
    tokens = set()
    for _ in range(2):
        with started(["unshare", "--user", *command], tmp_path) as (url, logged):
            assert "user namespace" in logged and "MOTIONDECK_TOKEN" in logged
            token = re.search(rf"^viewer: {url}/#token=(\w{{48}})$", logged, re.MULTILINE)[1]
            assert "link that it printed" in refused(ask(url, "/v1/clips"), 401, "unauthorized")
            for path, status in [("/v1/clips", 200), ("/ui/login", 204)]:
                succeeded(ask(url, path, headers={"Authorization": f"Bearer {token}"}), status)
            tokens.add(token)
    assert len(tokens) == 2


def test_a_rootless_container_tells_its_user_from_those_that_it_does_not_map(tmp_path):
    need_root()
    if subprocess.run("unshare --map-root-user true", shell=True, capture_output=True).returncode:
        pytest.skip("needs `unshare`, and leave to make a user namespace")
    with started(["unshare", "--map-root-user", *trainer()], tmp_path) as (url, logged):
        assert logged == ""
        succeeded(ask(url, "/v1/clips"))
        with tunnel(OTHER, url) as theirs:
            assert f"user {OVERFLOW_UID}" in refused(ask(theirs, "/v1/clips"), 403, "forbidden")


@pytest.mark.parametrize("options", [[], ["--no-auth"]])
def test_the_unix_socket_is_closed_to_another_user(serve, python, tmp_path, options):
    need_root()
    tmp_path.chmod(0o755)
    serve("--socket", tmp_path / "deck.sock", *options)
    script = f"""
        import errno, os, socket, sys
        os.chdir(sys.argv[1])
        os.setuid({OTHER})
        os.stat("deck.sock")
        print(errno.errorcode[socket.socket(socket.AF_UNIX).connect_ex("deck.sock")])
    """
    assert python(script, tmp_path) == "EACCES\n"
