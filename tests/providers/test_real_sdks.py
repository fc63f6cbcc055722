"""What the providers' own SDKs send, and what they make of a reply, is what we read."""

import json

import pytest
import requests
from fake_models import Say, serving_models

from pytest_oloproof.model.trace import Message, ToolCall, Usage
from pytest_oloproof.providers.apis import identify, read_reply

SAID = Say("It is\u2028sunny", [("weather", {"cityName": "Oslo"}), ("clock", {})], 12, 7)
SCHEMA = {"type": "object", "properties": {"cityName": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Today's weather", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
QUESTION = [{"role": "user", "content": "Weather?"}]
CHAT = [{"role": "system", "content": "Be brief."}, *QUESTION]


@pytest.fixture
def server():
    with serving_models() as server:
        server.say = lambda _: SAID
        yield server


def openai_client(url):
    return pytest.importorskip("openai").OpenAI(base_url=f"{url}/v1", api_key="k")


def gemini_client(url, vertex=False):
    genai = pytest.importorskip("google.genai")
    return genai.Client(vertexai=vertex, api_key="k", http_options={"base_url": url})


def ask_openai_chat(url, streamed):
    chat = openai_client(url).chat.completions
    options = {"model": "m-1", "messages": CHAT, "tools": CHAT_TOOLS}
    if streamed:
        chunks = chat.create(**options, stream=True, stream_options={"include_usage": True})
        return "".join(each.choices[0].delta.content or "" for each in chunks if each.choices)
    return chat.create(**options).choices[0].message.content


def ask_openai_responses(url, streamed):
    responses = openai_client(url).responses
    options = {"model": "m-1", "instructions": "Be brief.", "input": "Weather?"}
    options["tools"] = [{"type": "function", **FUNCTION}]
    if streamed:
        with responses.stream(**options) as stream:
            return stream.get_final_response().output_text
    return responses.create(**options).output_text


def ask_anthropic(url, streamed):
    messages = pytest.importorskip("anthropic").Anthropic(base_url=url, api_key="k").messages
    options = {"model": "m-1", "system": "Be brief.", "messages": QUESTION, "max_tokens": 99}
    options["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
    if streamed:
        with messages.stream(**options) as stream:
            return stream.get_final_message().content[0].text
    return messages.create(**options).content[0].text


def ask_gemini(url, streamed, vertex=False):
    config = {"system_instruction": "Be brief.", "tools": [{"function_declarations": [FUNCTION]}]}
    options = {"model": "m-1", "contents": "Weather?", "config": config | {"temperature": 0}}
    with gemini_client(url, vertex) as client:
        if streamed:
            return "".join(each.text for each in client.models.generate_content_stream(**options))
        return client.models.generate_content(**options).text


def ask_vertex(url, streamed):
    return ask_gemini(url, streamed, vertex=True)


def ask_langchain(url, streamed):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI(
        model="m-1", base_url=f"{url}/v1", api_key="k"
    )
    chat = chat.bind_tools(CHAT_TOOLS)
    return "".join(each.text for each in chat.stream(CHAT)) if streamed else chat.invoke(CHAT).text


def ask_litellm(url, streamed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or the import downloads prices
        litellm = pytest.importorskip("litellm")
    answer = litellm.completion(
        "openai/m-1", CHAT, tools=CHAT_TOOLS, stream=streamed, api_base=f"{url}/v1", api_key="k"
    )
    if streamed:
        return "".join(each.choices[0].delta.content or "" for each in answer if each.choices)
    return answer.choices[0].message.content


def read_exchange(server):
    """The one request that the SDK sent, and the reply that the server gives to it."""
    [sent] = server.take()
    url, body = server.url + sent.path, json.dumps(sent.body).encode()
    request, response = identify("POST", url, body), requests.post(url, body, timeout=10)
    return request, read_reply(request, response.status_code, response.headers, response.content)


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "ask",
    [
        ask_openai_chat,
        ask_openai_responses,
        ask_anthropic,
        ask_gemini,
        ask_vertex,
        ask_langchain,
        ask_litellm,
    ],
)
def test_a_chat_reads_the_same_through_every_sdk(server, ask, streamed):
    server.say = lambda _: SAID._replace(text="It is sunny")
    assert ask(server.url, streamed) == "It is sunny"
    server.say = lambda _: SAID
    request, reply = read_exchange(server)

    assert (request.model, request.is_chat, request.server_state) == ("m-1", True, None)
    assert request.messages == (
        Message(role="system", text="Be brief."),
        Message(role="user", text="Weather?"),
    )
    assert reply.message == Message(
        role="assistant",
        text=SAID.text,
        tool_calls=(
            ToolCall(name="weather", arguments={"cityName": "Oslo"}, id="call_0"),
            ToolCall(name="clock", arguments={}, id="call_1"),
        ),
    )
    assert reply.usage == Usage(model="m-1", input_tokens=12, output_tokens=7)
    assert (reply.complete, reply.error, reply.cut_by) == (True, None, None)
