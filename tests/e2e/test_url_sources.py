"""Servers, buckets and web servers as the sources of `info`, `export` and `serve`."""

import json
import os
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from support import datasets, reference
from support.accuracy import assert_matches
from support.network import FaultyProxy, Host, Reply, be_hasty_and_keyless, by_range
from support.process import CPU, PATIENCE_S, Server, info, refused, run, succeeded
from support.seaweed import SECRET
from support.settings import MIB


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    be_hasty_and_keyless(monkeypatch)


@pytest.fixture(scope="module")
def deck(demo, tmp_path_factory):
    path = tmp_path_factory.mktemp("deck") / "demo.deck"
    assert run("export", *demo.arguments, "--format", "deck", "--out", path).returncode == 0
    return path


@pytest.fixture(scope="module")
def upstream(deck):
    with Server(deck) as server:
        yield server


@pytest.fixture
def web(deck):
    with Host(by_range(deck.read_bytes)) as host:
        yield host


@pytest.fixture
def bucket(deck, request, monkeypatch):
    """The S3 server, holding demo.deck, with its endpoint and keys in the environment."""
    seaweed = request.getfixturevalue("seaweed")
    seaweed.put("demo.deck", deck.read_bytes())
    for name, value in seaweed.environment().items():
        monkeypatch.setenv(name, value)
    return seaweed


@pytest.fixture(params=["server", "s3", "signed", "web"])
def url(request, deck):
    need = request.getfixturevalue
    return {
        "server": lambda: need("upstream").url,
        "s3": lambda: need("bucket").put("a folder/de+mo é.deck", deck.read_bytes()),
        "signed": lambda: need("bucket").signed("GET", "demo.deck"),
        "web": lambda: need("web").url + "/demo.deck",
    }[request.param]()


def refusal(*arguments, env=None):
    done = run(*arguments, env=env)
    assert done.returncode == 2, done.stdout
    return done.stderr


def test_info_and_export_see_what_the_file_holds(url, deck, tmp_path):
    assert info(url)[0] == info(deck)[0]
    assert run("export", url, "--format", "deck", "--out", tmp_path / "copy.deck").returncode == 0
    assert (tmp_path / "copy.deck").read_bytes() == deck.read_bytes()


def test_a_server_serves_a_url(url, serve, demo):
    clips = np.arange(len(demo.names))
    times = np.linspace(0.1, 1.9, len(clips))
    got = serve(url).sample(clips, times)
    assert_matches(got, reference.sample(demo.motions, clips, times))


@pytest.mark.parametrize("format", ["deck", "csv"])
def test_an_export_reads_many_clips_in_one_request(web, deck, tmp_path, format):
    for source, out in [(web.url + "/demo.deck", "fetched"), (deck, "local")]:
        out = tmp_path / out / ("all.deck" if format == "deck" else "")
        assert run("export", source, "--format", format, "--out", out).returncode == 0
    assert len(web.requests) <= 4, "the header, the index, the looks and the clips"
    for path in (tmp_path / "local").iterdir():
        assert (tmp_path / "fetched" / path.name).read_bytes() == path.read_bytes()


def test_a_url_that_has_to_be_converted_is_downloaded_once(web, deck, tmp_path):
    options = ["--layout", "bodies", "--resample", 50, "--store", tmp_path]
    expected = info(deck, *options)[0]["hash"]
    assert info(web.url + "/demo.deck", *options)[0]["hash"] == expected
    web.requests.clear()
    assert info(web.url + "/demo.deck", *options)[0]["hash"] == expected
    assert len(web.requests) == 2, "the header and the index"


def test_the_s3_server_listens_on_loopback_alone(bucket):
    process = Path(f"/proc/{bucket.process.pid}")
    sockets = {os.path.realpath(link).rpartition("/")[2] for link in (process / "fd").iterdir()}
    tables = [path.read_text() for path in (process / "net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert {address.partition(":")[0] for address in listening} == {"0100007F"}


def test_what_a_bucket_refuses_is_explained_without_secrets(bucket):
    assert "404" in refusal("info", "s3://clips/absent.deck")
    message = refusal("info", "s3://clips/demo.deck", env={"AWS_SECRET_ACCESS_KEY": SECRET + "x"})
    assert "403" in message and "AWS_*" in message and SECRET not in message
    message = refusal("info", bucket.signed("GET", "demo.deck").replace("3600", "3601"))
    assert f"{bucket.url}/clips/demo.deck" in message and "expired" in message
    assert "X-Amz" not in message
    assert "not a .deck" in refusal("info", bucket.put("notes.deck", b"motion " * 99))


def test_with_no_keys_a_role_is_looked_for_only_on_request(web):
    def metadata(request):
        keys = {"AccessKeyId": "ROLEKEY", "SecretAccessKey": "s", "Token": "t"}
        keys |= {"Expiration": "2999-01-01T00:00:00Z"}
        return Reply(200, json.dumps(keys).encode() if request.path.endswith("/role") else b"role")

    with Host(metadata) as service:
        env = {"AWS_ENDPOINT_URL": web.url, "AWS_METADATA_ENDPOINT": service.url}
        assert run("info", "s3://public/demo.deck", env=env).returncode == 0
        assert service.requests == []
        assert {request.headers["Authorization"] for request in web.requests} == {None}

        env["MOTIONDECK_AWS_ROLE"] = "1"
        assert run("info", "s3://public/demo.deck", env=env).returncode == 0
        assert "Credential=ROLEKEY/" in web.requests[-1].headers["Authorization"]


def test_loopback_goes_through_no_proxy_and_files_get_no_token(web, upstream):
    with Host(lambda _: Reply(502)) as proxy:
        names = ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
        env = dict.fromkeys(names, proxy.url) | {"NO_PROXY": "", "no_proxy": ""}
        for source in (upstream.url, web.url + "/demo.deck"):
            assert run("info", source, env=env | {"MOTIONDECK_TOKEN": "secret"}).returncode == 0
        assert proxy.requests == []
    assert {request.headers["Authorization"] for request in web.requests} == {None}


def test_a_redirect_is_followed_and_takes_no_signature_along(web):
    with Host(lambda _: Reply(302, headers={"Location": web.url + "/demo.deck"})) as front:
        info(front.url + "/demo.deck?signature=hush")
    assert web.requests
    assert not any("hush" in f"{request.path} {request.headers}" for request in web.requests)


@pytest.mark.parametrize(
    ("reply", "path", "words"),
    [
        (Reply(200, b"MOTNDECK" * 99), "/demo.deck?key=hush", "ignores `Range`"),
        (None, "/demo.deck?key=hush", "connection broke"),
        (Reply(206, b"MOTNDECK" * 4), "/demo.deck?key=hush", "headers do not fit"),
        (Reply(301, headers={"x-amz-bucket-region": "eu-west-3"}), "/a", "AWS_REGION=eu-west-3"),
        (Reply(200, b"<html>"), "/#token=hush", "not a motiondeck server"),
        (Reply(404), "/", "not a motiondeck server"),
    ],
)
def test_a_host_that_will_not_do(reply, path, words):
    with Host(lambda _: reply) as host:
        message = refusal("info", host.url + path)
    assert words in message and host.url in message
    assert "hush" not in message


def test_a_url_or_setting_that_will_not_do(web):
    keys = {"AWS_ENDPOINT_URL": web.url, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "hush"}
    for source, env, words in [
        (web.url.replace("http", "ftp") + "/a.deck", {}, "use http://"),
        (web.url.replace("//", "//me:hush@") + "/a.deck", {}, "password"),
        ("s3://clips/", {}, "name one .deck"),
        ("s3://my clips/a.deck", {}, "bucket's name"),
        ("s3://clips/a.deck", {"AWS_ENDPOINT_URL": web.url[7:]}, "AWS_ENDPOINT_URL is no URL"),
        ("s3://clips/a.deck", {"AWS_ACCESS_KEY_ID": "a\nb"}, "AWS_ACCESS_KEY_ID"),
        ("s3://clips/a.deck", {"AWS_ACCESS_KEY_ID": ""}, "Missing AccessKeyId"),
        (web.url, {"MOTIONDECK_REMOTE_TIMEOUT": "soon"}, "give seconds"),
        (web.url, {"MOTIONDECK_REMOTE_RETRIES": "-1"}, "whole number"),
    ]:
        message = refusal("info", source, env=keys | env)
        assert words in message and "hush" not in message
    assert web.requests == []


def test_a_source_with_a_token(serve, deck):
    locked = serve(deck, "--token", "secret")
    assert "MOTIONDECK_TOKEN" in refusal("info", locked.url)
    assert "wrong" in refusal("info", locked.url, env={"MOTIONDECK_TOKEN": "guess"})
    relay = serve(locked.url, "--no-auth", backend=CPU.with_env(MOTIONDECK_TOKEN="secret"))
    assert relay.get("/v1/dataset")["hash"] == info(deck)[0]["hash"]


def test_two_versions_refuse_each_other_by_name(upstream):
    ours = upstream.http.get("/v1/clips/0/data").headers["motiondeck-version"]
    response = upstream.http.post("/internal/index", headers={"motiondeck-version": "9.9.9/9"})
    message = refused(response, 400, "bad_request")
    assert "9.9.9/9" in message and ours in message

    def of_another_version(reply):
        return Reply(200, reply.body, reply.headers | {"motiondeck-version": "9.9.9/9"})

    with FaultyProxy(upstream.url) as proxy:
        proxy.faults.append(of_another_version)
        message = refusal("info", proxy.url)
    assert "9.9.9/9" in message and ours in message


def test_data_is_the_stored_clip_and_leaves_the_cache_alone(upstream, deck):
    before, dataset = upstream.cache(), upstream.get("/v1/dataset")
    params = {"hash": dataset["hash"]}
    clips = [
        succeeded(upstream.http.get(f"/v1/clips/{clip}/data", params=params)).content
        for clip in range(dataset["clips"])
    ]
    assert len(set(clips)) == len(clips) and b"".join(clips) in deck.read_bytes()
    assert upstream.cache() == before
    assert before["misses"] == 0
    refused(upstream.http.get("/v1/clips/0/data?hash=0"), 409, "dataset_changed")
    refused(upstream.http.get(f"/v1/clips/{len(clips)}/data"), 404, "not_found")


def test_clients_that_stop_reading_take_bounded_memory(serve, tmp_path):
    server = serve(*datasets.generated(tmp_path, [6000]).arguments, "--resample", 1000)
    size, address = server.clip(0)["bytes"], urlsplit(server.url)
    assert size > 12 * MIB, "more than the kernel would take off the server's hands"
    with ExitStack() as stack:
        clients = [
            stack.enter_context(closing(HTTPConnection(address.netloc, timeout=PATIENCE_S)))
            for _ in range(256 * MIB // size + 3)
        ]
        for client in clients:
            client.request("GET", "/v1/clips/0/data")
        replies = [client.getresponse() for client in clients]
        assert [reply.status for reply in replies].count(429) == 3
        server.sample([0], [1.0])
    succeeded(server.http.get("/v1/clips/0/data"))
