"""Runs a command while a stand-in for a model judge listens at $JUDGE_URL.

Like a real judge, it is lenient: it passes any confident answer, even one that is out of date.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Judge(BaseHTTPRequestHandler):
    """Speaks just enough of the chat completions API."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "could not find" in json.loads(request["messages"][-1]["content"])["output"]:
            said = {"reasoning": "It gives no answer.", "verdict": "fail"}
        else:
            said = {"reasoning": "It gives a clear answer.", "verdict": "pass"}
        message = {"role": "assistant", "content": json.dumps(said)}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Judge)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"JUDGE_URL": url}))
