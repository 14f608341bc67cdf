"""Schemathesis against the server's own OpenAPI description, so every route is covered.

MOTIONDECK_API_EXAMPLES makes it a long run, with new random cases each time.
"""

import os
import subprocess
import sys
from collections import Counter

from support.accuracy import assert_matches
from support.settings import REPO

EXAMPLES = os.environ.get("MOTIONDECK_API_EXAMPLES")
SHORT = ["--max-examples", "30", "--generation-deterministic", "--phases", "coverage,fuzzing"]
CHECKS = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
CHECKS += ["response_schema_conformance"]
SETTINGS = """
[checks]
not_a_server_error.expected-statuses = ["2xx", "4xx", "507"]
"""


def test_no_request_gets_a_server_error_or_an_answer_outside_the_description(serve, demo, tmp_path):
    # The clips do not all fit, so that leases are refused and reads go to the store.
    server, answers = serve("--budget", "128KiB"), tmp_path / "answers"
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/v1/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--suppress-health-check", "all"]
    env = {"SCHEMATHESIS_HOOKS": "support.api_hooks", "ANSWERS_FILE": str(answers)}
    env |= {"PYTHONPATH": str(REPO / "tests"), "no_proxy": "127.0.0.1"}
    done = subprocess.run(
        command + (["--max-examples", EXAMPLES] if EXAMPLES else SHORT),
        env=os.environ | env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    seen = Counter(line for line in answers.read_text().splitlines() if not line.endswith(" 405"))
    print(*(f"{count:6} {answer}" for answer, count in sorted(seen.items())), sep="\n")
    assert {answer for answer in seen if answer[-3] == "5"} == {"POST /v1/leases 507"}
    kinds = {answer[:-2] for answer in seen}
    for path, methods in server.get("/v1/openapi.json")["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            assert f"{route} 2" in kinds, f"{route} never succeeded"
            if {"parameters", "requestBody"} & set(operation):
                assert f"{route} 4" in kinds, f"{route} never refused"
    assert_matches(server.sample([1], [0.7]), demo.motions[1].sample([0.7]))
