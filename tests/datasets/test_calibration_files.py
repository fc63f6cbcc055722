import pytest

from pytest_oloproof.datasets.calibration import load_calibration
from pytest_oloproof.errors import ConfigError

SAME_EXAMPLES = {
    "a.jsonl": '{"input": "q", "output": "yes", "expected": "e", "label": true}\n'
    '{"input": "q", "output": "", "label": 0}\n',
    "a.csv": "Input;Output;Expected;Rating\nq;yes;e;Good\nq;;;FAIL\nq;unrated;;\n",
    "a.yaml": "- {id: 1, input: q, output: 'yes', expected: e, human: pass}\n"
    "- {id: 1, input: q, output: '', human: bad}\n"
    "- {id: 1, input: q, output: '', human: bad}\n",
}


def load(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return load_calibration(tmp_path / name)


@pytest.mark.parametrize("name", SAME_EXAMPLES)
def test_every_format_gives_the_same_examples(tmp_path, name):
    examples = load(tmp_path, name, SAME_EXAMPLES[name])
    read = [(e.case.input, e.case.expected, e.output, e.good, e.case.metadata) for e in examples]
    assert read == [("q", "e", "yes", True, {}), ("q", None, "", False, {})]
    assert examples == load(tmp_path, "b.jsonl", SAME_EXAMPLES["a.jsonl"])
    assert examples[0].case.id != examples[1].case.id


def test_a_judge_sees_the_metadata_but_not_the_label(tmp_path):
    [example] = load(tmp_path, "a.csv", "input,output.text,lang,Label\nq,a,en,good\n")
    assert example.case.metadata == {"lang": "en"}


def test_dotted_columns_make_an_object(tmp_path):
    [example] = load(tmp_path, "a.csv", 'input,output.answer,output.docs,label\nq,a,"[""d""]",1\n')
    assert example.output == {"answer": "a", "docs": ["d"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,answer,label\nq,a,good\n", r"a.csv:2: this row has no `output`"),
        ("input,output\nq,a\n", r"a.csv:1: no column is named `label`"),
        ("input,output,label\nq,a,maybe\n", r'a.csv:2: label: "maybe" is not a label'),
        ("input,output,label\nq,a,good\nq,a,bad\n", r"a.csv:3: .* good and bad, on lines 2 and 3"),
        ("input,output,label\nq,a,\n", r"no row has a label"),
        ("input,output,label\n", r"the file has no rows"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, "a.csv", text)
