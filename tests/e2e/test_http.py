"""The routes that describe a dataset, and how every route refuses."""

import json
import re
from urllib.parse import urlsplit

import numpy as np
import openapi_spec_validator
import pytest
import safetensors.numpy

from support import datasets
from support.accuracy import assert_matches, rows
from support.process import Server, refused, succeeded
from support.settings import MIB, PAGE

BINARY_BODY = {"Content-Type": "application/octet-stream"}
JSON_BODY = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


def test_health(server):
    succeeded(server.http.get("/v1/health"))


def test_dataset(server, demo):
    dataset = server.get("/v1/dataset")
    assert dataset["clips"] == len(demo.names)
    assert dataset["frames"] == sum(motion.frames for motion in demo.motions)
    assert dataset["skipped"] == []
    assert isinstance(dataset["hash"], str)


@pytest.mark.parametrize(
    "robot_file", [datasets.DEMO_ROBOT, datasets.ODD_ROBOT], ids=["demo", "odd"]
)
def test_a_skeleton_is_mujocos(serve, tmp_path, robot_file):
    dataset = datasets.generated(tmp_path, [5], robot_file)
    server = serve(*dataset.arguments)
    skeleton = server.get(f"/v1/skeletons/{server.clip(0)['skeleton']}")
    assert skeleton["body_names"] == dataset.robot.body_names
    assert skeleton["dof_names"] == dataset.robot.dof_names
    assert skeleton["parents"] == dataset.robot.parents


def test_clips(serve, demo):
    server = serve()
    clips = server.clips()
    assert len(clips) == len(demo.names)
    for index, (clip, motion) in enumerate(zip(clips, demo.motions, strict=True)):
        assert clip == server.clip(index)
        size = clip.pop("bytes")
        assert size > 0
        assert size % PAGE == 0
        assert clip == {
            "id": index,
            "name": demo.names[index],
            "skeleton": 0,
            "frames": motion.frames,
            "fps": 30,
            "duration": pytest.approx(motion.duration),
            "loop": False,
            "weight": 1,
            "channels": [],
            "resident": False,
            "pins": 0,
        }


def test_search_counts_every_match_and_pages_through_them(server, demo):
    matches = [name for name in demo.names if "a" in name]
    assert 3 < len(matches) < len(demo.names)
    page = server.get("/v1/clips", q="a", offset=1, limit=2)
    assert page["total"] == len(matches)
    assert [clip["name"] for clip in page["clips"]] == matches[1:3]
    assert server.get("/v1/clips", q="a", offset=500) == {"total": len(matches), "clips": []}
    assert server.get("/v1/clips", q=".*") == {"total": 0, "clips": []}


@pytest.mark.parametrize("key", ["id", "name", "frames", "duration", "bytes"])
@pytest.mark.parametrize("sign", ["", "-"])
def test_sort_comes_before_paging(server, key, sign):
    expected = sorted((clip[key] for clip in server.clips()), reverse=sign == "-")
    page = server.get("/v1/clips", sort=sign + key, offset=2, limit=7)["clips"]
    assert [clip[key] for clip in page] == expected[2:9]


def test_a_page_is_100_clips_unless_asked(serve, tmp_path):
    server = serve(*datasets.generated(tmp_path, [2] * 130, datasets.ODD_ROBOT).arguments)
    page = server.get("/v1/clips")
    assert (page["total"], [clip["id"] for clip in page["clips"]]) == (130, list(range(100)))
    assert len(server.get("/v1/clips", limit=1000)["clips"]) == 130


def test_frames_default_to_the_rest_and_stop_at_the_end(server, demo):
    motion = demo.motions[3]
    last = motion.frames - 1
    for params, expected in [
        ({}, slice(None)),
        ({"start": 5}, slice(5, None)),
        ({"count": 4}, slice(4)),
        ({"start": 5, "count": 4}, slice(5, 9)),
        ({"start": last, "count": 2**31 - 1}, slice(last, None)),
    ]:
        assert_matches(server.frames(3, **params), rows(motion.at_frames, expected))


@pytest.mark.parametrize(
    "path",
    ["/v1/clips/9999", "/v1/clips/9999/frames", "/v1/skeletons/9999", "/v1/nothing", "/v2/clips"],
)
def test_404(server, path):
    refused(server.http.get(path), 404, "not_found")


def test_405(server):
    refused(server.http.get("/v1/trim"), 405, "method_not_allowed")


def test_404_names_the_unknown_clip_in_a_body(server):
    for path, more in [("/v1/sample", {"times": [0, 0]}), ("/v1/leases", {})]:
        response = server.http.post(path, json={"clips": [0, 9999]} | more)
        assert "9999" in refused(response, 404, "not_found")
    assert server.stats()["holders"] == []


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/v1/clips?limit=1001", "limit"),
        ("/v1/clips?limit=many", "limit"),
        ("/v1/clips?offset=-1", "offset"),
        ("/v1/clips?sort=colour", "colour"),
        ("/v1/clips/walk", "walk"),
        ("/v1/clips/0/frames?start=100000", "100000"),
        ("/v1/clips/0/frames?count=-1", "count"),
        ("/v1/clips/0/frames?fields=root_pos,colour", "colour"),
        ("/v1/clips/0/frames?bodies=tail", "tail"),
        ("/v1/clips/0/frames?feilds=root_pos", "feilds"),
    ],
)
def test_400_names_what_is_wrong_in_an_address(server, path, named):
    assert named in refused(server.http.get(path), 400, "bad_request")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"clips": None}, "clips"),
        ({"clips": [0, -1]}, "-1"),
        ({"clips": [0, 0.5]}, "0.5"),
        ({"times": None}, "times"),
        ({"times": [0]}, "times"),
        ({"times": [0, 0, 0, 0]}, "times"),
        ({"times": [[0, 1, 2], [0]]}, "times"),
        ({"times": [0, [1]]}, "times"),
        ({"times": [0, "soon"]}, "times"),
        ({"times": [0, None]}, "times"),
        ({"frames": [0, 0]}, "frames"),
        ({"times": None, "frames": [0, 0.5]}, "frames"),
        ({"fields": ["root_pos", "colour"]}, "colour"),
        ({"bodies": ["tail"]}, "tail"),
        ({"dofs": ["wag"]}, "wag"),
        ({"quat": "zyxw"}, "zyxw"),
        ({"vel_at": "toe"}, "toe"),
        ({"loop": "often"}, "loop"),
        ({"yaw": [0]}, "yaw"),
        ({"yaw": [0, 1e300]}, "yaw"),
        ({"offset": [[0, 0, 0]]}, "offset"),
        ({"offset": [[0, 0], [0, 0]]}, "offset"),
        ({"feilds": ["root_pos"]}, "feilds"),
    ],
    ids=str,
)
def test_400_names_what_is_wrong_in_a_sample(server, change, named):
    body = {"clips": [0, 1], "times": [0, 0]} | change
    body = {key: value for key, value in body.items() if value is not None}
    assert named in refused(server.http.post("/v1/sample", json=body), 400, "bad_request")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"times": np.array([0, np.nan])}, "time"),
        ({"times": np.array([np.inf, 0], np.float32)}, "time"),
        ({"times": np.zeros(3)}, "times"),
        ({"times": np.zeros((1, 2))}, "times"),
        ({"times": np.zeros((2, 1, 1))}, "times"),
        ({"times": np.zeros(2, np.float16)}, "times"),
        ({"clips": np.zeros(2, np.float32)}, "clips"),
        ({"clips": np.array([0, -1])}, "-1"),
        ({"yaw": np.array([0, np.nan], np.float32)}, "yaw"),
        ({"offset": np.full((2, 3), np.inf, np.float32)}, "offset"),
        ({"offset": np.zeros((3, 2), np.float32)}, "offset"),
        ({"colour": np.zeros(2)}, "colour"),
    ],
)
def test_400_names_what_is_wrong_in_a_tensor(demo_server, change, named):
    body = safetensors.numpy.save({"clips": np.array([0, 1]), "times": np.zeros(2)} | change)
    response = demo_server.http.post("/v1/sample", content=body, headers=BINARY_BODY)
    assert named in refused(response, 400, "bad_request")


def test_a_64_bit_id_is_not_cut_down_to_a_real_one(server):
    body = safetensors.numpy.save({"clips": np.array([2**32]), "times": np.zeros(1)})
    response = server.http.post("/v1/sample", content=body, headers=BINARY_BODY)
    assert response.status_code in (400, 404)
    assert str(2**32) in response.json()["error"]["message"]


def test_400_for_a_body_cut_short(server):
    tensors = {"clips": np.array([0]), "times": np.zeros(1)}
    for headers, body in [
        (BINARY_BODY, safetensors.numpy.save(tensors)),
        (JSON_BODY, json.dumps({"clips": [0], "times": [0]}).encode()),
    ]:
        succeeded(server.http.post("/v1/sample", content=body, headers=headers))
        for length in (0, 4, 12, len(body) - 1):
            response = server.http.post("/v1/sample", content=body[:length], headers=headers)
            refused(response, 400, "bad_request")


def test_409_when_the_hash_is_another_datasets(server, serve, tmp_path):
    ours = server.get("/v1/dataset")["hash"]
    other = serve(*datasets.generated(tmp_path, [5]).arguments).get("/v1/dataset")["hash"]
    body = {"clips": [0], "times": [0]}
    succeeded(server.http.post("/v1/sample", json=body | {"hash": ours}))
    server.frames(0, hash=ours)
    server.release(server.lease([0], hash=ours))
    for response in [
        server.http.post("/v1/sample", json=body | {"hash": other}),
        server.http.post("/v1/leases", json={"clips": [0], "hash": other}),
        server.http.get("/v1/clips/0/frames", params={"hash": other}),
    ]:
        refused(response, 409, "dataset_changed")


def test_413_for_a_small_request_with_an_answer_of_gigabytes(server):
    tensors = {"clips": np.zeros(1000, np.int32), "times": np.zeros((1000, 3000), np.float32)}
    body = safetensors.numpy.save(tensors)
    refused(server.http.post("/v1/sample", content=body, headers=BINARY_BODY), 413, "too_large")


def test_413_for_a_large_request(server):
    body = b" " * (80 * MIB)
    refused(server.http.post("/v1/sample", content=body, headers=JSON_BODY), 413, "too_large")


# Both tests only put a foreign name in a header: the requests go to the test's own server.
@pytest.mark.parametrize(
    "origin", ["http://example.test", "http://127.0.0.1:1", "http://localhost.test:{port}", "null"]
)
def test_403_for_a_foreign_origin(server, origin):
    headers = {"Origin": origin.format(port=urlsplit(server.url).port)}
    refused(server.http.get("/v1/dataset", headers=headers), 403, "forbidden")
    refused(server.http.post("/v1/leases", json={"clips": [0]}, headers=headers), 403, "forbidden")
    assert server.stats()["holders"] == []


@pytest.mark.parametrize("host", ["example.test", "example.test:{port}", "127.0.0.1.test:{port}"])
def test_403_for_a_foreign_host(server, host):
    host = host.format(port=urlsplit(server.url).port)
    for headers in [{"Host": host}, {"Host": host, "Origin": f"http://{host}"}]:
        for path in ("/v1/dataset", "/"):
            refused(server.http.get(path, headers=headers), 403, "forbidden")


@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "localhost:{port}", "localhost:9000"])
def test_loopback_names_are_welcome_even_through_a_forwarded_port(server, host):
    host = host.format(port=urlsplit(server.url).port)
    succeeded(server.http.post("/v1/trim", headers={"Host": host, "Origin": f"http://{host}"}))


def test_openapi_is_valid_and_lists_the_routes(server):
    spec = server.get("/v1/openapi.json")
    openapi_spec_validator.validate(spec)
    listed = {
        f"{method.upper()} {re.sub(r'{[^}]*}', '*', path)}"
        for path, methods in spec["paths"].items()
        for method in methods
    }
    assert listed - {"GET /v1/openapi.json"} == {
        "GET /v1/health",
        "GET /v1/dataset",
        "GET /v1/skeletons/*",
        "GET /v1/clips",
        "GET /v1/clips/*",
        "GET /v1/clips/*/frames",
        "GET /v1/clips/*/data",
        "POST /v1/sample",
        "POST /v1/leases",
        "PUT /v1/leases/*",
        "DELETE /v1/leases/*",
        "POST /v1/trim",
        "POST /v1/rescan",
        "GET /v1/stats",
        "GET /metrics",
    }
