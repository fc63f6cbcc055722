"""The recipes of docs/how-to/ci.md: linted, and their scripts run against stand-in hosts."""

import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import yaml
from harness import require, unavailable

PAGE = (Path(__file__).parents[2] / "docs/how-to/ci.md").read_text(encoding="utf-8")
GITHUB, GITLAB = re.findall(r"^```yaml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
NOTHING_BROKE = {"id": "same", "metric": "right", "kind": "observed_regressions", "max_broken": 0}
GH = """\
#!/bin/sh
case "$1 $2 $3" in
  "run list "*) test ! -f artifact.json || echo 7 ;;
  "run download 7") cp artifact.json baseline.json ;;
  "pr comment 12") cp "$5" comment.md ;;
  *) exit 64 ;;
esac
"""


@pytest.mark.parametrize(
    ("recipe", "schema"),
    [(GITHUB, "github-workflows"), (GITLAB, "gitlab-ci")],
    ids=["github", "gitlab"],
)
def test_a_recipe_fits_its_hosts_schema(tmp_path, recipe, schema):
    require("check_jsonschema")
    (tmp_path / "ci.yml").write_text(recipe)
    command = sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.{schema}"
    done = subprocess.run([*command, tmp_path / "ci.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflow():
    done = subprocess.run(["actionlint", "-"], input=GITHUB, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def shell(workspace, script, **variables):
    path = os.pathsep.join(map(str, [workspace.path, Path(sys.executable).parent, os.defpath]))
    environment = os.environ | {"PATH": path, **variables}
    return subprocess.run(["bash", "-ec", script], cwd=workspace.path, env=environment).returncode


def record_and_break(workspace, script):
    """Runs the main branch's job, keeps its artifact, and then breaks the case c1."""
    workspace.recorded("ppp")
    workspace.policy(NOTHING_BROKE)
    assert shell(workspace, script) == 0
    (workspace.path / "baseline.json").rename(workspace.path / "artifact.json")
    shutil.rmtree(workspace.path / ".oloproof")
    workspace.recorded("pfp")


def test_github_blocks_a_pull_request_and_comments(workspace):
    steps = yaml.safe_load(GITHUB)["jobs"]["gate"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "name" in step}
    workspace.write("gh", GH).chmod(0o755)
    assert shell(workspace, scripts["Fetch the baseline"]) == 1
    assert shell(workspace, scripts["Record the baseline"]) == 1  # there is no policy yet
    record_and_break(workspace, scripts["Record the baseline"])
    variables = {"PULL_REQUEST": "12", "GITHUB_STEP_SUMMARY": "summary.md"}
    names = "Fetch the baseline", "Gate", "Comment"
    assert [shell(workspace, scripts[name], **variables) for name in names] == [0, 1, 0]
    assert "- `c1` on `right`" in (workspace.path / "comment.md").read_text(encoding="utf-8")


def test_gitlab_blocks_a_merge_request_and_comments(workspace):
    if not shutil.which("curl", path=os.defpath):
        unavailable("curl")
    jobs, requests = yaml.safe_load(GITLAB), []

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            requests.append((self.path, self.headers["Authorization"], parse_qs(body)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write((workspace.path / "artifact.json").read_bytes())

        do_POST = do_GET

    record_and_break(workspace, "\n".join(jobs["baseline"]["script"]))
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        variables |= {"CI_PROJECT_ID": "5", "CI_MERGE_REQUEST_IID": "12"}
        variables |= {"CI_DEFAULT_BRANCH": "main", "GATE_TOKEN": "made-up"}
        scripts = ("\n".join(jobs["gate"][key]) for key in ("script", "after_script"))
        codes = [shell(workspace, script, **variables) for script in scripts]
        server.shutdown()
    assert codes == [1, 0]
    assert [each[:2] for each in requests] == [
        ("/projects/5/jobs/artifacts/main/raw/baseline.json?job=baseline", "Bearer made-up"),
        ("/projects/5/merge_requests/12/notes", "Bearer made-up"),
    ]
    assert "- `c1` on `right`" in requests[1][2]["body"][0]
