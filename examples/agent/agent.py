"""A support agent on the openai SDK. It knows nothing of pytest-oloproof."""

import json
import os
from pathlib import Path

from openai import OpenAI

PROMPT = (Path(__file__).parent / "prompt.txt").read_text()
client = OpenAI(
    base_url=os.environ.get("AGENT_MODEL_URL", "http://127.0.0.1:8471/v1"),
    api_key=os.environ.get("AGENT_API_KEY", "none"),
)


def look_up_order(order):
    return {"order": order, "state": "delivered" if order % 2 else "in transit"}


def refund(order):
    return {"order": order, "refunded": True}


TOOLS = {tool.__name__: tool for tool in (look_up_order, refund)}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
SPECS = [{"type": "function", "function": {"name": n, "parameters": PARAMETERS}} for n in TOOLS]


def answer(request):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": request}]
    for _ in range(6):
        reply = client.chat.completions.create(model="stand-in", messages=messages, tools=SPECS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    raise RuntimeError("the agent did not finish")
