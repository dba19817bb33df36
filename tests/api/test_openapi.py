import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.provider import with_model

CONFIG = """
[parameters]
"path.thread" = "{thread}"
"path.name" = "default"

[[operations]]
include-path-regex = "^/v1/threads/"
parameters = {{ "path.id" = "{thread}" }}
"""
# A connection would dial a made-up URL, and the rest of the run needs the thread.
LEFT_OUT = ["PUT /v1/connections/{name}", "DELETE /v1/threads/{id}"]
CHECKS = "not_a_server_error,status_code_conformance,"
CHECKS += "content_type_conformance,response_schema_conformance"


@pytest.mark.timeout(400)
def test_no_request_gets_a_500_or_a_reply_outside_the_document(
    start_daemon, provider, model, tmp_path
):
    daemon = start_daemon('deny = ["*"]', pool_size=1, **with_model(provider))
    (tmp_path / "schemathesis.toml").write_text(
        CONFIG.format(thread=daemon.client.create_thread().id)
    )
    run = subprocess.run(
        [
            *(Path(sys.executable).with_name("st"), "run", f"{daemon.url}/openapi.json"),
            *("-H", f"Authorization: Bearer {daemon.token}", "--checks", CHECKS, "--seed", "1"),
            *("--phases", "examples,fuzzing", "--max-examples", "6", "--no-shrink"),
            *("--exclude-path-regex", "/events$|/backup/checkpoints$", "--request-timeout", "60"),
            *(word for name in LEFT_OUT for word in ("--exclude-name", name)),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
