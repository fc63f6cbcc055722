"""Calls of 100 ms, 32 at once, beside a plain asyncio loop."""

import json
import sys
import threading
import time
from argparse import Namespace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from timing import GATE, medians, row, table, timed
from workload import CONVERSATION_LOOP, INLINE, MARKED_WAITING, PLAIN_LOOP, Workload


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        ticket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(0.1)
        queue = "billing" if "invoice" in ticket["text"] else "general"
        body = json.dumps({"queue": queue, "reply": "We are on it."}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def concurrency(options: Namespace, scratch: Path) -> None:
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    http = {"http": {"url": f"http://127.0.0.1:{server.server_port}/"}}
    systems = {
        "sync": ({"callable": "app:wait_and_route"}, "app.wait_and_route"),
        "async": ({"callable": "app:await_and_route"}, "app.await_and_route"),
        "http": (http, repr(http)),
    }
    workload, gate = Workload(400), (*GATE, "--oloproof-concurrency=32")

    def every_way() -> dict[str, float]:
        folder = workload.suite_file(scratch)
        (folder / "main.py").write_text(PLAIN_LOOP)
        found = {"loop": timed(folder, sys.executable, "main.py", expect=[0]).seconds}
        for kind, (declared, inline) in systems.items():
            for way, folder in (
                ("suite file", workload.suite_file(scratch, system=declared)),
                ("inline", workload.test_file(scratch, INLINE, inline)),
            ):
                found[f"{kind}, {way}"] = timed(folder, *gate, expect=[0]).seconds
        marked = workload.test_file(scratch, MARKED_WAITING)
        return found | {"marked test": timed(marked, *GATE, expect=[0]).seconds}

    every_way()
    found = medians(options.rounds, every_way)
    server.shutdown()
    loop = found.pop("loop")
    table("400 calls of 100 ms, 32 at once", ["System", "Ours (s)", "Plain loop (s)", "Ratio"])
    for way, seconds in found.items():
        row(way, seconds, loop, seconds / loop)


def conversations(options: Namespace, scratch: Path) -> None:
    workload, gate = Workload(1000, turns=5), (*GATE, "--oloproof-concurrency=32")

    def every_way() -> dict[str, float]:
        folder = workload.suite_file(scratch, system={"callable": "app:converse"})
        (folder / "main.py").write_text(CONVERSATION_LOOP)
        inline = workload.test_file(scratch, INLINE, "app.converse")
        return {
            "loop": timed(folder, sys.executable, "main.py", expect=[0]).seconds,
            "suite file": timed(folder, *gate).seconds,
            "inline": timed(inline, *gate).seconds,
        }

    found = medians(options.rounds, every_way)
    loop = found.pop("loop")
    title = "200 conversations of 5 turns at 100 ms, 32 at once"
    table(title, ["Interface", "Ours (s)", "Plain loop (s)", "Ratio"])
    for way, seconds in found.items():
        row(way, seconds, loop, seconds / loop)
