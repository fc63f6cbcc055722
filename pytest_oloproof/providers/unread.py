"""APIs that we recognise but do not read: text completions, Ollama's, Bedrock's and Cohere's.

Their requests still make an evaluator a model judge, and show that a trace is not the whole story.
"""

from pytest_oloproof.model.trace import Message
from pytest_oloproof.providers.reading import Completion, Json


def server_state(_: Json, /) -> str:
    return "fields that we do not read"


def request_messages(_: Json, /) -> list[Message]:
    return []


def read_completion(_: Json, /) -> Completion:
    return Completion()


def join_stream(_: list[Json], /) -> tuple[Json, bool]:
    return {}, True
