"""What drops cached outputs, and what must not."""

import json
import os
import shutil
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
from harness import ECHO_APP, EXACT, at_most, floor, rows


def app_with(at_import="", in_call=""):
    body = textwrap.indent(textwrap.dedent(in_call), "    ")
    app = ECHO_APP.replace("def answer(given):\n", f"def answer(given):\n{body}\n")
    return f"import os, pathlib\n{textwrap.dedent(at_import)}\n{app}"


def dropped_for(outcome):
    """What the summary says has changed, or None if every output was reused."""
    counts = outcome.report["cache"]["execution"]
    assert 0 in counts.values(), outcome.text
    if counts["miss"]:
        return outcome.prose.partition("was dropped: ")[2].partition(" changed.")[0]
    return None


def install(site, version):
    (site / "sdk-1.dist-info").mkdir(parents=True, exist_ok=True)
    (site / "sdk.py").write_text("")
    (site / "sdk-1.dist-info/METADATA").write_text(f"Name: sdk\nVersion: {version}\n")
    (site / "sdk-1.dist-info/RECORD").write_text("sdk.py,sha256=x,0\n")


def test_every_part_of_the_source_counts(workspace, monkeypatch):
    at_import = """
        import importlib, sdk
        from bot.core import deep
        importlib.import_module("plug" + "in")
    """
    modules = ["lazy.py", "plugin.py", "src/bot/__init__.py", "src/bot/core.py", "src/bot/deep.py"]
    for name in modules:
        workspace.write(name, "from . import deep" if "core" in name else "")
    workspace.write("conftest.py", "import plugin  # before the app does")
    workspace.write("pytest.ini", "[pytest]\npythonpath = src site-packages")
    workspace.write("prompts/a.txt", "a")
    install(workspace.path / "site-packages", "1")
    system = {"name": "bot", "version": "1", "callable": "app:answer", "code_paths": ["prompts"]}
    in_call = "import lazy\nos.environ.get('MODEL'), os.environ.get('PROMPT_KEY')"
    workspace.suite("pp", app_with(at_import, in_call), system=system)
    workspace.policy(at_most(0))
    workspace.gate()

    def edit(*names):
        for name in names:
            workspace.write(name, Path(name).read_text() + "\n# edited\n")
        return dropped_for(workspace.gate())

    assert edit() is None
    assert edit("app.py", *modules[:3]) == "app.py, lazy.py, plugin.py, src/bot/__init__.py"
    assert edit("plugin.py") == "plugin.py"
    install(workspace.path / "site-packages", "2")
    workspace.write("prompts/b.txt", "b")
    assert edit(*modules[3:]) == "package sdk, prompts/b.txt, src/bot/core.py, src/bot/deep.py"
    for name in "MODEL", "PROMPT_KEY", "SDK_BASE_URL":
        monkeypatch.setenv(name, "other")
    changed = system | {"version": "2", "config": {"k": 1}}
    workspace.suite("pp", Path("app.py").read_text(), system=changed)
    assert edit() == "$MODEL, $PROMPT_KEY, $SDK_BASE_URL, config, version"


def test_files_that_the_system_reads_count_unlisted(workspace):
    in_call = """
        import json as state, sqlite3, subprocess, sys
        pathlib.Path("in_call.txt").read_text()
        list(pathlib.Path().glob("*.txt"))
        sqlite3.connect("facts.db").execute("SELECT * FROM facts").fetchall()
        subprocess.run([sys.executable, "-I", "-S", "tool.py"], check=True)
        settings = pathlib.Path("settings.json")
        settings.write_text(state.dumps(state.loads(settings.read_text())))
    """
    files = ["at_import.txt", "in_call.txt", "settings.json", "tool.py"]
    for name in files:
        workspace.write(name, " 1")
    workspace.write("app.py.calls", "")
    workspace.suite("p", app_with("open('at_import.txt').close()", in_call))
    workspace.policy(at_most(0))
    workspace.write("stdout", ""), workspace.write("stderr", "")  # pytester's own
    with closing(sqlite3.connect("facts.db", isolation_level=None)) as facts:
        facts.executescript("PRAGMA journal_mode = WAL; CREATE TABLE facts (fact)")
        workspace.gate()
        assert dropped_for(workspace.gate()) is None
        for name in files:
            workspace.write(name, "2")
        facts.execute("INSERT INTO facts VALUES (1)")
        assert dropped_for(workspace.gate()) == ", ".join(sorted([*files, "facts.db"]))
        workspace.write("new.txt", "")
        assert dropped_for(workspace.gate()) == "."


def test_an_installed_system_is_watched_at_import(workspace):
    workspace.write("site-packages/bot.py", app_with("open('prompt.txt').close()"))
    workspace.write("pytest.ini", "[pytest]\npythonpath = site-packages")
    workspace.write("prompt.txt", "1")
    workspace.suite("p", system={"callable": "bot:answer"})
    workspace.policy(at_most(0))
    workspace.gate()
    workspace.write("prompt.txt", "2")

    assert dropped_for(workspace.gate()) == "prompt.txt"


def test_source_edited_between_import_and_call_is_not_taken_for_what_ran(workspace):
    conftest = """
        import pathlib

        def pytest_collection_finish():
            app = pathlib.Path("app.py")
            app.write_text(app.read_text().replace("'yes'", "'broken'"))
    """
    workspace.write("conftest.py", conftest)
    workspace.suite("p", "def answer(given):\n    return {'label': 'yes'}")
    workspace.policy(at_most(0))

    assert [workspace.gate().code, workspace.gate().code] == [0, 1]


def test_an_edit_that_keeps_size_and_time_is_not_run_from_old_bytecode(workspace, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    workspace.suite("p")
    workspace.policy(at_most(0))
    codes = []
    for label in "yes", "nay":
        Path("app.py").write_text(f"def answer(given):\n    return {{'label': '{label}'}}")
        os.utime("app.py", (10**9, 10**9))
        codes.append(workspace.gate().code)

    assert codes == [0, 1]


def test_a_pooled_suite_keeps_one_identity_whichever_tests_run(workspace):
    test = """
        import pytest
        from pytest_oloproof import Case
        from app import answer

        @pytest.mark.oloproof(suite="all", cases=[Case(id="a", input={"say": ""})], system=answer)
        def test_one(output): ...

        @pytest.mark.oloproof(suite="all", cases=[Case(id="b", input="b")], system=str.upper)
        def test_two(output): ...
    """
    workspace.write("test_bot.py", test)
    workspace.write("app.py", ECHO_APP)
    identities = []
    for name in "one", "two":
        workspace.pytest("-k", name)
        with closing(sqlite3.connect(".oloproof/pytest.sqlite")) as store:
            [*_, (suites,)] = store.execute("SELECT suites FROM runs ORDER BY number")
        identities.append(json.loads(suites)[0]["identity"])

    assert identities[0] == identities[1]
    assert "app:answer: app.py" in identities[0]


CONFTEST = """
    import pytest
    from pytest_oloproof import evaluator

    def pytest_addoption(parser):
        parser.addoption("--live", action="store_true")

    @pytest.fixture(autouse=True)
    def mock(request, monkeypatch, tmp_path_factory):
        tmp_path_factory.mktemp("scratch")
        if not request.config.getoption("--live"):
            monkeypatch.setattr("app.MODEL", "yes")

    @evaluator
    def short(output):
        return len(output) < 10
"""


def test_a_mocks_outputs_go_with_the_mock(workspace):
    workspace.suite("pp", "MODEL = 'no'\ndef answer(given):\n    return {'label': MODEL}")
    workspace.policy(at_most(0))
    workspace.write("conftest.py", CONFTEST)
    assert workspace.gate().code == 0
    live = workspace.gate("--live")
    assert (live.code, dropped_for(live)) == (1, "option --live")
    workspace.write("conftest.py", CONFTEST.replace("< 10", "< 20"))
    assert dropped_for(workspace.gate()) is None
    workspace.write("conftest.py", CONFTEST.replace('"yes"', '"maybe"'))
    edited = workspace.gate()
    assert (edited.code, dropped_for(edited)) == (1, "conftest.py")
    workspace.write("conftest.py", "")
    assert workspace.gate().code == 1


def test_what_cannot_change_an_output_keeps_the_cache(workspace, monkeypatch):
    at_import = (
        "import logging\nlogging.getLogger('bot').addHandler(logging.FileHandler('bot.log'))"
    )
    in_call = """
        import tempfile
        logging.getLogger("bot").error("_".join([os.environ["BOT_API_KEY"]] * 0))
        with tempfile.TemporaryDirectory(dir=os.environ["TMPDIR"]) as folder:
            pathlib.Path(folder, "scratch").write_text(folder)
            pathlib.Path(folder, "scratch").read_text()
    """
    app = app_with(at_import, in_call)
    monkeypatch.setenv("TMPDIR", str(workspace.path.parent))
    monkeypatch.setenv("BOT_API_KEY", "first-key")
    workspace.suite("ppp", app)
    workspace.policy(at_most(0))
    reports = "--junitxml=junit.xml", "--oloproof-markdown=report.md", "--oloproof-save=run.json"
    workspace.gate(*reports)
    workspace.calls()

    monkeypatch.setenv("BOT_API_KEY", "second-key")
    monkeypatch.setenv("UNRELATED", "1")
    monkeypatch.setenv("_", "/another/launcher")
    system = {"name": "bot", "version": "v1", "callable": "app:answer", "timeout_s": 9}
    cases = [row | {"expected": {"label": "YES"}} for row in reversed(rows("pppp"))]
    evaluators = [EXACT | {"casefold": True}]
    workspace.suite(cases, app, system=system, evaluators=evaluators, concurrency=2)
    workspace.policy(floor(0.1))
    workspace.write("unrelated.py", "")

    assert workspace.gate(*reports).code == 0
    assert workspace.calls() == [{"say": "yes", "n": 3}]


def test_a_checkout_keeps_its_cache_when_moved_and_when_an_edit_is_undone(workspace, spawn):
    workspace.write("prompt.txt", "1")
    app = app_with("(pathlib.Path(__file__).parent / 'prompt.txt').read_text()")
    workspace.suite("pp", app)
    workspace.policy(at_most(0))
    workspace.gate()
    workspace.write("prompt.txt", "2")
    workspace.gate()
    workspace.write("prompt.txt", "1")
    moved = shutil.copytree(workspace.path, f"{workspace.path}-moved")
    workspace.write("prompt.txt", "3")

    output, _ = spawn("-m", "pytest", "oloproof.yaml", cwd=moved).communicate()

    assert "execution 2 hit/0 miss" in output


INLINE = """
    import functools, pytest
    from pytest_oloproof import Case, ExactMatch, evaluator
    from app import answer, make, styled

    right = evaluator(ExactMatch(field="label"))
    CASES = [Case(id="a", input={"say": "yes"}, expected={"label": "yes"})]

    @pytest.mark.oloproof(cases=CASES, system=answer)
    def test_named(right): ...

    @pytest.mark.oloproof(cases=CASES, system=make("yes"))
    def test_closure(right): ...

    @pytest.mark.oloproof(cases=CASES, system=functools.partial(styled, word="yes"))
    def test_partial(right): ...
"""


@pytest.mark.parametrize("options", [(), ("--oloproof-policy=release.yaml",)])
def test_inline_systems_are_told_apart_and_watched(workspace, options):
    app = """
        def styled(given, word):
            return {"label": word}

        def make(word):
            return lambda given: {"label": word}

        pathlib.Path("prompt.txt").read_text()
    """
    workspace.write("app.py", app_with(app))
    workspace.write("prompt.txt", "1")
    workspace.write("test_bot.py", INLINE)
    workspace.policy(at_most(0, suite="named"))

    def run():
        outcome = workspace.pytest(*options)
        return outcome.code, outcome.prose.partition("execution ")[2].partition(";")[0]

    assert run() == (0, "0 hit/3 miss")
    workspace.write("prompt.txt", "2")
    assert run() == (0, "0 hit/3 miss")
    judged_anew = INLINE.replace('"label"))', '"label", casefold=True))').replace("...", "assert 1")
    workspace.write("test_bot.py", judged_anew)
    assert run() == (0, "3 hit/0 miss")
    workspace.write("test_bot.py", INLINE.replace('make("yes")', 'make("no")'))
    assert run() == (1, "1 hit/2 miss")


def test_a_refresh_replaces_the_cache_but_a_second_try_of_some_cases_does_not(workspace, service):
    def run(label, *options):
        service.answer = lambda request: {"label": label if request.body["n"] else "yes"}
        outcome = workspace.gate(*options)
        return outcome.code, sorted(request.body["n"] for request in service.take())

    workspace.suite("ppp", system={"http": {"url": service.url}, "cache": True})
    workspace.policy(at_most(0))

    assert run("no") == (1, [0, 1, 2])
    assert run("yes", "--oloproof-rerun=failed") == (5, [1, 2])
    assert run("yes", "--oloproof-refresh", "-k", "c1 or c2") == (5, [1, 2])
    assert run("yes") == (1, [])
    assert run("yes", "--oloproof-refresh", "-n", "2") == (0, [0, 1, 2])
    assert run("no") == (0, [])


def test_prune_drops_old_runs_and_unused_calls(workspace):
    workspace.suite("pp")
    workspace.policy(at_most(0))
    assert workspace.command("prune", "--json").report == {"runs_dropped": 0, "bytes_freed": 0}
    baseline = workspace.gate().report["run_id"]
    workspace.gate()
    latest = workspace.gate("--oloproof-baseline", baseline).report["run_id"]
    workspace.calls()

    assert "Dropped 1 run," in workspace.command("prune", "--keep=1").text

    assert [run["run_id"] for run in workspace.command("runs", "--json").report] == [
        latest,
        baseline,
    ]
    assert dropped_for(workspace.gate("--oloproof-baseline", baseline)) is None
    workspace.command("prune", "--days=0")
    workspace.gate()
    assert len(workspace.calls()) == 2
