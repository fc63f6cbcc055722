"""A model judge on a local server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Judge(BaseHTTPRequestHandler):
    """Passes the outputs that say yes, or all of them as the model `lenient`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        output = json.loads(request["messages"][-1]["content"])["output"]
        passes = request["model"] == "lenient" or output == "yes"
        said = json.dumps({"reasoning": "SECRET REASONS", "verdict": "pass" if passes else "fail"})
        body = json.dumps({"choices": [{"message": {"content": said}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def judge():
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {
            "type": "rubric_judge",
            "criterion": "right",
            "field": "label",
            "provider": "openai_compatible",
            "base_url": f"http://127.0.0.1:{server.server_port}",
            "model": "strict",
            "rubric_text": "Does it agree?",
        }
        server.shutdown()
