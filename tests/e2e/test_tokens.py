"""A server with a token serves those who send it, and tells no one what it is."""

import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support.process import CPU, Server, refused, run, succeeded

TOKEN = "s3cret+token/for=tests"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def server():
    with Server("--token", TOKEN) as server:
        yield server


def viewer_pass(server):
    return re.search(rf"^viewer: {server.url}/#token=(\w+)$", server.stderr, re.MULTILINE)[1]


def test_every_route_but_health_needs_the_token(server):
    spec = succeeded(server.http.get("/v1/openapi.json", headers=bearer(TOKEN))).json()
    routes = [(method, path) for path, methods in spec["paths"].items() for method in methods]
    routes.remove(("get", "/v1/health"))
    others = ["/v1/openapi.json", "/internal/index", "/ui/socket", "/ui/login", "/nowhere"]
    for method, path in routes + [("get", path) for path in others]:
        response = server.http.request(method, re.sub(r"{\w+}", "0", path))
        assert "Authorization: Bearer" in refused(response, 401, "unauthorized"), path
        assert response.headers["WWW-Authenticate"] == "Bearer"
    succeeded(server.http.get("/v1/health"))


@pytest.mark.parametrize("wrong", [TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "x"])
def test_a_wrong_token(server, wrong):
    response = server.http.get("/v1/dataset", headers=bearer(wrong))
    assert "wrong" in refused(response, 401, "unauthorized")


def test_the_token_is_not_taken_from_an_address_or_under_another_scheme(server):
    refused(server.http.get("/v1/dataset", params={"token": TOKEN}), 401, "unauthorized")
    basic = {"Authorization": f"Basic {TOKEN}"}
    refused(server.http.get("/v1/dataset", headers=basic), 401, "unauthorized")
    succeeded(server.http.get("/v1/dataset", headers={"Authorization": f"bearer {TOKEN}"}))


def test_the_printed_link_and_the_cookie_open_the_viewer_alone(server):
    assert TOKEN not in server.stderr
    login = httpx.get(
        f"{server.url}/ui/login", headers=bearer(viewer_pass(server)), trust_env=False
    )
    cookie, *attributes = succeeded(login, 204).headers["Set-Cookie"].split("; ")
    assert TOKEN not in cookie
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    for headers in (bearer(viewer_pass(server)), {"Cookie": cookie}):
        refused(server.http.post("/v1/trim", headers=headers), 401, "unauthorized")
        refused(server.http.post("/internal/index", headers=headers), 401, "unauthorized")

    def open_socket(cookie, **options):
        url = server.url.replace("http", "ws") + "/ui/socket"
        return connect(url, additional_headers={"Cookie": cookie}, proxy=None, **options)

    with open_socket(f"other=1; {cookie}") as socket:
        assert socket.recv()
    with pytest.raises(InvalidStatus, match="401"):
        open_socket(cookie[:-1])
    # A page from another port of this host does get the cookie sent along.
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(cookie, origin="http://127.0.0.1:1")


def test_the_token_may_come_from_the_environment(serve, server):
    with_variable = CPU.with_env(MOTIONDECK_TOKEN=TOKEN)
    other = serve(backend=with_variable)
    refused(other.http.get("/v1/dataset"), 401, "unauthorized")
    succeeded(other.http.get("/v1/dataset", headers=bearer(TOKEN)))
    assert viewer_pass(other) == viewer_pass(server), "an open viewer outlasts a restart"

    overridden = serve("--token", "another", backend=with_variable)
    refused(overridden.http.get("/v1/dataset", headers=bearer(TOKEN)), 401, "unauthorized")
    refused(
        overridden.http.get("/ui/login", headers=bearer(viewer_pass(server))), 401, "unauthorized"
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([""], "printable"), (["two words"], "no spaces"), (["x", "--no-auth"], "not both")],
)
def test_a_token_that_cannot_work(arguments, words):
    done = run("serve", "--port", 0, "--token", *arguments)
    assert done.returncode == 2
    assert words in done.stderr
