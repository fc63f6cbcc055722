from typing import Annotated, Any, Literal

import pytest
import yaml
from pydantic import Field, field_validator

from pytest_oloproof.datasets.columns import DatasetSpec
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.document import Document
from pytest_oloproof.files.strict import StrictModel


class Pattern(StrictModel):
    type: Literal["regex"]
    pattern: str


class Shape(StrictModel):
    type: Literal["json_schema"]
    shape: Any = Field(alias="schema")


class Settings(StrictModel):
    version: str = ""
    cache: bool = True
    min_clusters: int = Field(20, ge=10)
    headers: dict[str, str] = Field(default_factory=dict)
    dataset: DatasetSpec | None = None
    evaluators: tuple[Annotated[Pattern | Shape, Field(discriminator="type")], ...] = ()

    @field_validator("version")
    @classmethod
    def _not_latest(cls, version):
        if version == "latest":
            raise ValueError("name a fixed version")
        return version


@pytest.fixture(params=["libyaml", "pure Python"])
def read(request, save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param != "libyaml":
        monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
    return lambda text: Document.read(save("p.yaml", text))


@pytest.fixture
def message(read):
    def message(text, **options):
        with pytest.raises(ConfigError) as caught:
            read(text).validate(Settings, **options)
        return str(caught.value).removeprefix("Configuration error: p.yaml")

    return message


@pytest.mark.parametrize(
    "text",
    [
        *["no", "on", "Yes", "007", "1.10", "12:30", "2024-01-02", "1e3", "12e999", "0x1F"],
        *["+4412", "1_000", ".nan", "a\u2028 b\x85c", "9" * 5000],
    ],
    ids=lambda text: text[:12],
)
def test_text_is_kept_where_text_is_wanted(read, text):
    assert read(f"version: {text}").validate(Settings).version == text


def test_numbers_booleans_and_nulls(read):
    data = read("a: [1e-3, .5, -2, 1.10, True, ~, '3', !!str 4]\nno:\n1: x").data
    assert data == {"a": [0.001, 0.5, -2, 1.1, True, None, "3", "4"], "no": None, "1": "x"}
    assert read("cache: no").validate(Settings).cache is False


def test_anchors_and_merges(read):
    data = read("---\na: &a {x: 1, y: 2}\nb: {y: 3, <<: [*a, {x: 0, z: 4}]}\n---\n").data
    assert data["b"] == {"x": 1, "y": 3, "z": 4}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\nmin_clusters: 5", ":2: min_clusters: must be 10 or more"),
        ("version: latest", ":1: version: name a fixed version"),
        ("Min_cluster: 5", ":1: Min_cluster: unknown key; did you mean `min_clusters`?"),
        ("dataset:\n  pth: a", ":2: dataset.pth: unknown key; did you mean `path`?"),
        ("dataset:\n  input: a", ":1: dataset.path: this key is required"),
        ("evaluators:\n- type: regex", ":2: evaluators.0.pattern: this key is required"),
        (
            "evaluators:\n- type: json_schema\n  zzz: 1",
            ":3: evaluators.0.zzz: unknown key; the choices are schema, type",
        ),
        ("cache: 1\nversion: a\ncache: 0", ":3: cache: given twice, on lines 1 and 3"),
        ("# nothing", ": the file is empty"),
        ("- a", ":1: expected lines of `key: value`"),
        ("a: 1\n---\nb: 2", ":3: a second YAML document starts here: remove the `---`"),
        ("a: &a [*a]", ":1: this alias has no anchor: quote text that starts with `*`"),
        ("a: {{b}}", ":1: a key must be text: quote text that starts with `{`"),
        ("a: é\nb: \x1b", ":2: YAML does not allow the control character U+001B"),
    ],
)
def test_errors_name_the_line_and_the_key(message, text, expected):
    assert message(text) == expected


@pytest.mark.parametrize("text", ["a:\n\tb: 1", "a: 1\nb:\xa02\nc: 3"])
def test_invisible_causes_are_named(message, text):
    assert "neither a tab nor a no-break space" in message(text)


def test_an_escape_that_is_no_character(message):
    assert "not valid YAML" in message('a: "\\U99999999"')


def test_features_of_the_other_tool_are_named_as_such(message):
    lacking = ":1: tracing: a feature of the oloproof tool that pytest-oloproof does not have"
    assert message("tracing: 1", unsupported={"tracing"}) == lacking
    assert message("tracing: 1", unsupported={"tracing": "log it"}) == f"{lacking}; log it"


def test_a_part_is_validated_in_its_place(read):
    document = read("evaluators:\n- {}\n- type: regex\n  pattern: []")
    with pytest.raises(ConfigError, match=r"p.yaml:4: evaluators.1.pattern: must be text"):
        document.validate(Pattern, at=("evaluators", 1))


@pytest.mark.parametrize(
    "headers",
    [
        '{Authorization: "Bearer s3cret}',
        "{Authorization:Bearer s3cret}",
        "{Authorization: [s3cret]}",
        "{Authorization: *s3cret}",
        "{Authorization: !s3cret }",
        "{Authorization: !s3cret!x y}",
        "{Bearer s3cret}",
        "a: s3cret: b",
        "s3cret",
    ],
)
def test_errors_do_not_echo_credentials(message, headers):
    assert "s3cret" not in message(f"headers: {headers}")
