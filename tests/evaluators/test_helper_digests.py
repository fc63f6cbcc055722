"""An evaluator's helper digests change with its helpers, and with nothing else."""

import importlib
import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

from pytest_oloproof.evaluators.helpers import assertion_digests, helper_digests

APP = "PROMPT = 'SYSTEM'\ndef answer(q): return PROMPT\ndef tidy(o): return o * KNOB\n"
FINE = "def fine(o): return o == KNOB\ndef other(): return 'SYSTEM'\n"
CALL = "def ok(output): return fine(output)\n"

# Each project's `ok` depends on KNOB, and does not depend on SYSTEM.
PROJECTS = {
    "a module's function": {"e": "import h\ndef ok(output): return h.fine(output)", "h": FINE},
    "an imported name": {"e": "from h import fine\n" + CALL, "h": FINE},
    "a star import": {"e": "from h import *\n" + CALL, "h": FINE},
    "an import in the function": {"e": "def ok(o):\n  import h\n  return h.fine(o)", "h": FINE},
    "an import by name": {
        "e": "import importlib\ndef ok(o): return importlib.import_module('h').fine(o)",
        "h": "def fine(o): return KNOB",
    },
    "a package": {
        "e": "import pkg.sub\ndef ok(o): return pkg.sub.fine(o)",
        "pkg/__init__": "NAME = 'SYSTEM'",
        "pkg/sub/__init__": "from ..h import fine",
        "pkg/h": FINE,
    },
    "a function named like its module": {
        "e": "from pkg import fine\n" + CALL,
        "pkg/__init__": "from .fine import fine",
        "pkg/fine": FINE,
    },
    "star imports in a circle": {"e": "from h import *\n" + CALL, "h": "from e import *\n" + FINE},
    "a package with no __init__": {"e": "from pkg.h import fine\n" + CALL, "pkg/h": FINE},
    "a computed attribute": {"e": "import h\ndef ok(o): return getattr(h, o)", "h": "X = KNOB"},
    "a helper in the system's file": {"e": "import app\ndef ok(o): return app.tidy(o)", "app": APP},
    "a constant": {"e": "A = KNOB\nB = A + 1\nC = 'SYSTEM'\ndef ok(o): return o > B"},
    "a default": {"e": "A = KNOB\ndef ok(o, least=A): return o > least"},
    "a constant that is added to": {"e": "A = []\nA.append(KNOB)\ndef ok(o): return o in A"},
    "a branch": {"e": "try:\n  A = KNOB\nexcept OSError:\n  A = 0\ndef ok(o): return A"},
    "a constant from a file": {
        "e": """
            from pathlib import Path
            RUBRIC = (Path(__file__).parent / "texts" / "rubric.txt").read_text()
            def ok(o): return RUBRIC in o""",
        "texts/rubric.txt": "KNOB",
    },
    "a registry": {
        "e": """
            CHECKS = []
            def check(f): CHECKS.append(f)
            @check
            def short(o): return len(o) < KNOB
            def ok(o): return all(each(o) for each in CHECKS)""",
    },
    "a closure": {"e": "def make(n):\n  return lambda o: o > n\nok = make(KNOB)"},
    "a captured function": {
        "e": "import h\ndef make(f):\n  return lambda o: f(o)\nok = make(h.fine)",
        "h": FINE,
    },
    "a captured object": {
        "e": """
            class Limit:
                def __init__(self, n): self.n, self.me = {n, "a", "b"}, self
            def make(limit):
                def ok(o):
                    nonlocal limit
                    return o in limit.n
                return ok
            ok = make(Limit(KNOB))""",
    },
    "a captured method": {
        "e": """
            class Limit:
                def __init__(self, n): self.n = n
                def holds(self, o): return o > self.n
            def make(f): return lambda o: f(o)
            ok = make(Limit(KNOB).holds)""",
    },
    "a loop's default": {"e": "ok = [\n  lambda o, n=n: o > n\n  for n in [KNOB]][0]"},
    "a partial": {"e": "import functools\ndef f(o, n): ...\nok = functools.partial(f, n=KNOB)"},
    "a decorator": {
        "e": """
            import functools
            def lenient(f):
                @functools.wraps(f)
                def wrapper(o): return f(o) or KNOB
                return wrapper
            @lenient
            def ok(o): return o
            @lenient
            def answer(q): return 'SYSTEM'""",
    },
    "a library's wrapper": {
        "e": "import contextlib\n"
        + FINE
        + "ok = contextlib.contextmanager(fine)\ndel ok.__wrapped__"
    },
    "a cached helper": {"e": "import functools\n@functools.cache\n" + FINE + CALL},
    "an object's method": {
        "e": "class G:\n  def fine(self, o): return KNOB\ng = G()\ndef ok(o): return g.fine(o)"
    },
    "a base class": {
        "e": "import h\nclass ok(h.Base):\n  def judge(self, o): return self.fine(o)",
        "h": "A = KNOB\nclass Base:\n  A = A\nB = 'SYSTEM'",
    },
    "a test class's method": {
        "e": """
            class TestIt:
                least = KNOB
                def fine(self, o): return o > self.least
                def ok(self, output): return self.fine(output)
                def test_other(self): assert 'SYSTEM'
            ok = TestIt.ok""",
    },
    "a parameter named like a fixture": {"e": "def output(): return 'SYSTEM'\n" + FINE + CALL},
    "a library that is set up": {
        "e": "import os\nos.environ.get('SYSTEM')\nA = KNOB\ndef ok(o): return os.sep * A"
    },
    "an alias": {"e": "from math import logKNOB0 as f\ndef ok(o): return f(o)"},
    "helpers that call each other": {"e": "def a(): b(KNOB)\ndef b(n): a()\ndef ok(o): a()"},
    "a call of the system": {
        "e": "import app\nsystem = app.answer\ndef ok(o): return app.tidy(app.answer(o))",
        "app": APP,
    },
}

# The same for test bodies, which call the system themselves.
BODIES = [
    "assert h.fine(app.answer(q))",
    "out = app.answer(q); assert not h.fine(out), app.PROMPT",
    "score = h.fine(app.answer(q)); assert score > 0.5",
    "assert app.tidy(app.answer(q)) == app.tidy(q)",
    "assert all(h.fine(app.answer(each)) for each in q)",
    "assert app.answer(q, app.PROMPT) in h.GOOD",
    "h.check_format(app.answer(q))",
    "out = app.answer(app.answer(q)); assert out; assert h.fine(out)",
    "assert app.answer(q.lower()) and h.fine(app.answer(q))",
    "assert app.answer(app.answer(q)) == h.GOOD",
    "assert app.answer(q) == app.answer(q.upper()) != h.GOOD",
]


def write(folder, files, knob="1", system="old"):
    for name, text in files.items():
        path = folder / (name if "." in name else f"{name}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = dedent(text).replace("logKNOB0", "log10" if knob == "1" else "log2")
        path.write_text(text.replace("KNOB", knob).replace("SYSTEM", system))


@pytest.fixture
def digests_of(tmp_path_factory):
    """Imports the project from a new folder each time, as another checkout would."""

    def digests_of(files, find=helper_digests, **edits):
        folder, before = tmp_path_factory.mktemp("checkout"), set(sys.modules)
        write(folder, files, **edits)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            try:
                module = importlib.import_module("e")
                options = {"system": module.system} if hasattr(module, "system") else {}
                return find(module.ok, **options)
            finally:
                for name in set(sys.modules) - before:
                    if name.partition(".")[0] in ("e", "h", "app", "pkg"):
                        del sys.modules[name]

    return digests_of


@pytest.mark.parametrize("files", PROJECTS.values(), ids=PROJECTS)
def test_only_an_edit_to_a_helper_changes_the_digests(digests_of, files):
    assert digests_of(files) == digests_of(files, system="new") != digests_of(files, knob="2")


@pytest.mark.parametrize("body", BODIES)
def test_a_body_follows_its_checks_and_not_its_system(digests_of, body):
    helpers = FINE + "GOOD = [KNOB]\ndef check_format(o): assert fine(o)"
    files = {"e": f"import app, h\ndef ok(q): {body}", "h": helpers, "app": APP}
    same, new_system, new_helper = (
        digests_of(files, assertion_digests, **edit)
        for edit in ({}, {"system": "new"}, {"knob": "2"})
    )
    assert same == new_system != new_helper


def test_digests_are_named_after_the_helpers(digests_of):
    assert list(digests_of(PROJECTS["a constant"])) == ["e.A", "e.B"]
    assert list(digests_of(PROJECTS["a package"])) == ["pkg.h.fine"]


def test_libraries_are_no_helpers(digests_of):
    source = """
        import re, numpy
        from pytest_oloproof import Judgment
        def ok(o): return Judgment(re.match("a", o) and numpy.mean(len(o)))"""
    assert digests_of({"e": source}) == {}


def test_comments_and_layout_do_not_count(digests_of):
    tidied = "\n# Why.\ndef fine(\n    o,\n):\n    return (o == KNOB)  # so\n"
    assert digests_of({"e": FINE + CALL}) == digests_of({"e": tidied + CALL})


def test_a_fixture_is_a_helper(digests_of):
    def find(ok):
        return helper_digests(ok, fixtures=[sys.modules["e"].least])

    files = {"e": "def least(): return KNOB\ndef ok(output, least): return output > least"}
    assert digests_of(files, find) != digests_of(files, find, knob="2")


def test_a_file_that_cannot_be_parsed_counts_by_its_bytes(digests_of):
    files = {"e": "def ok(o):\n  import h\n  return h.fine(o)", "h": "def fine(KNOB"}
    assert digests_of(files) != digests_of(files, knob="2")


def test_a_copied_project_is_read_where_it_is_now(digests_of, tmp_path):
    write(tmp_path, files := PROJECTS["a constant"])

    def find(ok):
        ok.__code__ = ok.__code__.replace(co_filename=str(tmp_path / "e.py"))
        return helper_digests(ok)

    assert digests_of(files, find) != digests_of(files, find, knob="2")


def test_a_class_is_found_after_its_module_has_lost_its_name(digests_of):
    def find(ok):
        del sys.modules["e"]
        return helper_digests(ok)

    assert "h.Base" in digests_of(PROJECTS["a base class"], find)


def test_another_process_gets_the_same_digests(digests_of, tmp_path):
    write(tmp_path, files := PROJECTS["a captured object"])
    script = """
import e, json
from pytest_oloproof.evaluators.helpers import helper_digests
print(json.dumps(helper_digests(e.ok)))"""
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert json.loads(printed) == digests_of(files)
