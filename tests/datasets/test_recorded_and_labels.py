import pytest

from pytest_oloproof.datasets.labels import load_labels
from pytest_oloproof.datasets.recorded import load_recorded
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.values import ABSENT


@pytest.mark.parametrize(
    ("name", "content", "outputs"),
    [
        ("a.jsonl", '{"id": 7, "output": null, "ms": 1}', {"7": [None]}),
        ("a.jsonl", '{"id": 1, "error": "x"}\n{"id": 2, "output": 0}', {"1": [ABSENT], "2": [0]}),
        ("a.jsonl", '{"Case ID": "a", "SQL Text": "x"}', {"a": [{"SQL Text": "x"}]}),
        ("a.jsonl", '{"id": "row-1", "case_id": "a", "output": 1}', {"a": [1]}),
        ("a.yaml", "- {id: 007, output: no}\n- {id: b}", {"007": ["no"], "b": [ABSENT]}),
        ("a.csv", "\ufeffRun 3\r\nID;Output\r\n007; x \r\nb;", {"007": ["x"], "b": [ABSENT]}),
        ("a.csv", "id,output.label\na,x", {"a": [{"label": "x"}]}),
        ("a.csv", 'id,output\na,[1]\nb,"{""cut"', {"a": [[1]], "b": ['{"cut']}),
        ("a.csv", "id,replicate,output\na,3,z\na,1,x", {"a": ["x", ABSENT, "z"]}),
        ("a.csv", "id,replicate,output\na,0,x\nb,1,y", {"a": ["x"], "b": [ABSENT, "y"]}),
    ],
)
def test_recorded_outputs(save, name, content, outputs):
    assert load_recorded(save(name, content)) == outputs


def test_recorded_cells_stand_for_numbers(save):
    assert load_recorded(save("a.csv", "id,score\na,1"))["a"][0]["score"].matches(1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,output\na,1\na,2", ":3: id: `a` is given twice, on lines 2 and 3; number repeats"),
        ("id,replicate,output\na,1,x\na,1,y", ":3: id: `a` is given twice"),
        ("id,replicate,output\na,999999999,x", ":2: replicate: must be a whole number"),
        ("id,output\n,1", ":2: this row has no `id`"),
        ("name,output\na,1", ":1: no column is named `id`"),
        ("id\na", ": no row has an output"),
    ],
)
def test_bad_recorded_outputs(save, content, message):
    with pytest.raises(ConfigError, match=f"a.csv{message}"):
        load_recorded(save("a.csv", content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Case ID;Verdict\n007; PASS\nb;Bad\nc;\n007;1.0"),
        ("a.yaml", "- {id: 007, label: yes}\n- {id: b, Label: no}\n- {id: c}"),
        ("a.json", '[{"id": "007", "passed": true}, {"id": "b", "passed": 0}, {"id": "c"}]'),
    ],
)
def test_labels(save, name, content):
    assert load_labels(save(name, content)) == {"007": True, "b": False}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label,human\na,1,0", ":1: the labels could be in any of human, label"),
        ("id,label,Label\na,1,0", ":2: `label` and `Label` are both"),
        ("id,note\na,1", ":1: no column is named `label`"),
        ("id,rating\na,4", ':2: rating: "4" is not a label'),
        ("id,label\na,1\na,0", ":3: `a` is labelled both good and bad, on lines 2 and 3"),
    ],
)
def test_ambiguous_labels(save, content, message):
    with pytest.raises(ConfigError, match=f"a.csv{message}"):
        load_labels(save("a.csv", content))


def test_public_labels_and_replicates(public_data):
    path = public_data / "judges" / "nq301_gpt4.csv"
    people, judge = load_labels(path), load_labels(path, "Judge")
    assert (sum(people[case] == judge[case] for case in people), len(people)) == (1261, 1487)
    trials = load_recorded(public_data / "replicates" / "taubench_airline.csv")
    assert [len(outputs) for outputs in trials.values()] == [4] * 50
    assert sum(each["score"].matches(1) for outputs in trials.values() for each in outputs) == 84
