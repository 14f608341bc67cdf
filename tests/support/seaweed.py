"""A real S3 server on loopback: SeaweedFS, with one bucket and one pair of keys."""

import hashlib
import hmac
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

import httpx
import pytest

from support.process import PATIENCE_S, eventually
from support.settings import REPO

KEY_ID, SECRET = "motiondeck-tests", "not-a-secret-outside-these-tests"
BUCKET, REGION = "clips", "us-east-1"


def find_weed():
    """The program. Without it the test skips, or fails if the test data is required."""
    weed = shutil.which("weed") or shutil.which(REPO / "target/seaweedfs/bin/weed")
    if weed is None:
        reason = "no S3 server: put SeaweedFS's `weed` on PATH, or run scripts/test with micromamba"
        if os.environ.get("MOTIONDECK_REQUIRE_TEST_DATA") == "1":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return weed


def free_ports(count):
    with ExitStack() as stack:
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(listener).getsockname()[1] for listener in listeners]


class Seaweed:
    def __init__(self, folder):
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        # One volume is enough, and by default it makes seven.
        (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        parts = ("master", "volume", "filer", "s3")
        listeners = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(listeners, free_ports(len(listeners)), strict=True))
        options = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            # Alone, it need not wait for an election.
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 16,
            "volume.minFreeSpace": "0",
            "dir": ".",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
            "s3": "true",
        }
        # Later versions make these too, and no option moves them.
        self._sockets = [
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock") for part in parts
        ]
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [find_weed(), "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=folder,
                env={"HOME": str(folder), "TMPDIR": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self._http = httpx.Client(timeout=PATIENCE_S, trust_env=False)

    def __enter__(self):
        try:
            eventually(self._made_the_bucket)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._http.close()
        self.process.kill()
        self.process.wait()
        for path in self._sockets:
            path.unlink(missing_ok=True)

    def _made_the_bucket(self):
        assert self.process.poll() is None, f"SeaweedFS has ended:\n{self._log.read_text()}"
        try:
            return self._http.put(self.signed("PUT", "")).is_success
        except httpx.TransportError:
            return False

    def put(self, key, content):
        """Stores an object, and returns its `s3://` address."""
        self._http.put(self.signed("PUT", key), content=content).raise_for_status()
        return f"s3://{BUCKET}/{key}"

    def delete(self, key):
        self._http.delete(self.signed("DELETE", key)).raise_for_status()

    def environment(self, endpoint=None):
        """What a client needs, to reach it directly or through `endpoint`."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_ENDPOINT_URL": endpoint or self.url, "AWS_REGION": REGION}

    def signed(self, method, key):
        """A URL that needs no keys, by AWS's Signature Version 4."""
        now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        path = quote(f"/{BUCKET}/{key}".rstrip("/"))
        query = urlencode(
            {
                "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
                "X-Amz-Credential": f"{KEY_ID}/{scope}",
                "X-Amz-Date": now,
                "X-Amz-Expires": 3600,
                "X-Amz-SignedHeaders": "host",
            }
        )
        host = urlsplit(self.url).netloc
        request = f"{method}\n{path}\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        return f"{self.url}{path}?{query}&X-Amz-Signature={signature.hex()}"
