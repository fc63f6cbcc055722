"""A few rules behind OpenAI's chat API, which stand in for a model so that no key is needed."""

import json
import re
from http.server import BaseHTTPRequestHandler


def next_message(messages):
    prompt, request = messages[0]["content"], messages[1]["content"]
    order = int(re.search(r"\d+", request)[0])
    results = [json.loads(each["content"]) for each in messages if each["role"] == "tool"]
    wants_refund = "refund" in request or "money back" in request
    is_hasty = "at once" in request and "Always look" not in prompt
    if not results:
        return call_of("refund" if wants_refund and is_hasty else "look_up_order", order)
    if results[-1].get("refunded"):
        return {"content": f"Order {order} is refunded."}
    if wants_refund and results[-1]["state"] == "delivered":
        return call_of("refund", order)
    return {"content": f"Order {order} is {results[-1]['state']}."}


def call_of(name, order):
    function = {"name": name, "arguments": json.dumps({"order": order})}
    return {"tool_calls": [{"id": f"call_{name}", "type": "function", "function": function}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", **next_message(json.loads(sent)["messages"])}
        ending = "tool_calls" if "tool_calls" in message else "stop"
        reply = {
            "model": "stand-in",
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {"prompt_tokens": len(sent) // 4, "completion_tokens": 20},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
