import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from unittest.mock import Mock

import pytest
import sqlalchemy

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.sql import SqlResult


@pytest.mark.parametrize(
    ("database", "words"),
    [
        ("shop.db", "must be a URL"),
        ("sqlite://", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
        ("sqlite://shop.db", "three slashes"),
        ("sqlite:///{db_id}.db", "{db_id} is no placeholder"),
        ("sqlite:///${OLOPROOF_UNSET}", "OLOPROOF_UNSET is not set"),
        ("postgresql://me:s3cret@{input.host}/shop", "only in the database's name"),
        ("postgresql://me:s3cret@/shop?host={input.host}", "only in the database's name"),
        ("mysql+pymysql://me:s3cret@/shop", "pass a function"),
        ("postgresql://me:s3cret@db:five/shop", "port must be a number"),
        (7, "must be a URL, a SQLAlchemy engine"),
    ],
)
def test_a_bad_database_is_refused(grader, database, words):
    with pytest.raises(ConfigError) as caught:
        grader(database)
    assert (caught.value.key, words in caught.value.problem) == ("database", True)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("package", "database", "extra"),
    [
        ("duckdb", "duckdb:///shop.duckdb", "duckdb"),
        ("sqlalchemy", "postgresql:///shop", "sql"),
        ("sqlglot", print, "sql"),
    ],
)
def test_a_missing_extra_is_named(grader, monkeypatch, package, database, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=rf"pytest-oloproof\[{extra}\]"):
        grader(database)


@pytest.mark.parametrize(
    ("written", "declared"), [("Xk3@p%2Fq9z", ["Xk3@p/q9z"]), ("postgres", []), ("", [])]
)
def test_a_password_is_declared_unless_it_is_a_plain_word(grader, tmp_path, written, declared):
    assert (
        grader(f"postgresql://me:{written}@/shop?host={tmp_path}").evaluator.secrets() == declared
    )


def test_a_locked_table_is_missing_evidence(grader, postgres):
    import psycopg

    grade, right = grader(postgres.url(), timeout_s=1), "SELECT max(id) FROM item"
    assert grade.rating(right) == "good"
    with psycopg.connect(postgres.url("boss")) as writer:
        writer.execute("LOCK item")
        assert grade.rating(right) == grade.rating("SELECT 4", right) == "missing"
    assert grade.rating(right) == grade.rating("SELECT 4", right) == "good"


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_an_absent_or_foreign_file_is_missing_evidence(grader, tmp_path, scheme):
    for database in (f"{scheme}:///gone.db", sqlalchemy.create_engine(f"{scheme}:///gone.db")):
        assert grader(database).rating("SELECT 1", "SELECT 1") == "missing"
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "gone.db").write_text("not a database" * 100)
    assert grader(f"{scheme}:///gone.db").rating("SELECT 1", "SELECT 1") == "missing"


def test_a_locked_file_is_missing_evidence(grader, sqlite_url, tmp_path):
    grade = grader(sqlite_url, timeout_s=0.4)
    assert grade.rating("SELECT 4") == "good"
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert grade.rating("SELECT max(id) FROM item") == "missing"
    assert grade.rating("SELECT max(id) FROM item") == "good"


def test_a_server_that_refuses_is_missing_evidence(grader, postgres, tmp_path):
    wrong_password = postgres.url().replace("s3cret", "s3cret/@!")
    for url in (wrong_password, f"postgresql://me:s3cret@/shop?host={tmp_path}"):
        judgment = grader(url)("SELECT 1", "SELECT 1")
        assert (judgment.status, "s3cret" in judgment.explanation) == ("missing", False)


def test_a_dropped_connection_is_opened_again(grader, postgres):
    grade = grader(postgres.url())
    [[backend]] = grade.rows("SELECT pg_backend_pid()")
    assert grade.rows("SELECT pg_backend_pid()") == [[backend]]
    postgres.admin(f"SELECT pg_terminate_backend({backend}, 5000)")
    assert grade.rating("SELECT 4") == "good"


def test_a_placeholder_stays_a_name(grader, sqlite_url, tmp_path):
    (tmp_path / "db").mkdir()
    grade = grader("sqlite:///db/{input.name}.sqlite")
    for name in ("a?mode=rwc#", "%2e%2e%2fshop", "${HOME} é", 7):
        shutil.copy(tmp_path / "shop.sqlite", tmp_path / "db" / f"{name}.sqlite")
        assert grade.rating("SELECT 4", name=name) == "good"
    for name in ("../shop", "..\\shop", "", None, ["a"], "a\0", "x" * 999, "\ud800"):
        assert grade.rating("SELECT 4", name=name) == "missing"
    assert grader("sqlite:///db/{input.up}/shop.sqlite").rating("SELECT 4", up="..") == "missing"
    assert "no `input.name`" in grade("SELECT 4").explanation


def test_a_placeholder_sets_no_connection_parameter(grader, postgres):
    grade = grader(postgres.url(database="{input.name}"))
    assert grade.rating("SELECT 4", name="shop") == "good"
    for name in ("dbname=shop", "shop user=boss", "shop?user=boss"):
        assert f'database "{name}" does not exist' in grade("SELECT 4", name=name).explanation


def test_variables_come_from_the_environment(grader, postgres, monkeypatch):
    postgres.admin("CREATE ROLE odd LOGIN PASSWORD 'p@/%41&?#'")
    monkeypatch.setenv("PASSWORD", "p@/%41&?#")
    monkeypatch.setenv("WHOLE", postgres.url())
    for url in (
        "${WHOLE}",
        postgres.url("odd").replace("s3cret", "${PASSWORD}"),
        f"postgresql+psycopg2:///shop?user=odd&password=${{PASSWORD}}&host={postgres.folder}",
    ):
        assert grader(url).rating("SELECT 1", "SELECT 2 - 1") == "good"


def run_query(sql, password=None):
    return [(4,)]


@pytest.mark.parametrize(
    ("database", "described"),
    [
        ("postgresql://me:s3c/r@t@db/shop", "postgresql://me:***@db/shop"),
        ("postgresql:///shop?password=s3cret&user=me", "postgresql:///shop?password=***&user=me"),
        ("postgresql://db?password=s3c:r@t", "postgresql://db?password=***"),
        ("${DATABASE_URL}", "${DATABASE_URL}"),
        (
            sqlalchemy.create_engine("postgresql+psycopg://me:s3cret@db/shop"),
            "postgresql+psycopg://me:***@db/shop",
        ),
        (partial(run_query, password="s3cret"), f"{__name__}:run_query"),
    ],
    ids=range(6),
)
def test_the_definition_is_stable_and_holds_no_password(database, described):
    evaluator = SqlResult(database=database, max_rows=9)
    assert evaluator.definition() == {"type": "sql_result", "database": described, "max_rows": 9}
    assert "s3c" not in repr(evaluator)


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_an_engine_in_memory_is_left_as_it_was(grader, scheme, tmp_path):
    engine = sqlalchemy.create_engine(f"{scheme}:///:memory:")
    with engine.begin() as owner:
        owner.exec_driver_sql("CREATE TABLE item AS SELECT 1 AS id")
    grade = grader(engine)
    assert (grade.rating("SELECT 1"), grade.rating("DELETE FROM item")) == ("good", "bad")
    grade.evaluator.close()
    with engine.begin() as owner:
        owner.exec_driver_sql(f"ATTACH '{tmp_path}/more.db' AS more")
        owner.exec_driver_sql("INSERT INTO item VALUES (2)")
        assert owner.exec_driver_sql("SELECT count(*) FROM item").scalar() == 2
    engine.dispose()


def test_an_engines_own_functions_and_attachments_work(grader, sqlite_url, tmp_path):
    engine = sqlalchemy.create_engine("sqlite://")

    @sqlalchemy.event.listens_for(engine, "connect")
    def extend(connection, _):
        connection.create_function("share", 1, lambda n: 12 // n)
        connection.execute("ATTACH ? AS shop", (str(tmp_path / "shop.sqlite"),))

    grade = grader(engine)
    assert grade.rows("SELECT share(id) FROM shop.item WHERE name REGEXP '^p'") == [[12], [4]]
    assert grade.rating("SELECT share(0)") == grade.rating("DELETE FROM shop.item") == "bad"
    assert grade.rating("SELECT share(3)") == "good"
    engine.dispose()


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_postgresql_engines_settings_hold(grader, postgres, driver):
    postgres.admin(f"CREATE ROLE {driver}; GRANT {driver} TO clerk")
    engine = sqlalchemy.create_engine(
        f"postgresql+{driver}://clerk@/shop",
        connect_args={"host": str(postgres.folder), "password": "s3cret"},
    )

    @sqlalchemy.event.listens_for(engine, "connect")
    def settle(connection, _):
        connection.cursor().execute(f"SET search_path = sales, public; SET ROLE {driver}")
        connection.commit()

    grade = grader(engine)
    for _ in range(2):
        rows = grade.rows("SELECT current_setting('search_path'), current_user")
        assert rows == [["sales, public", driver]]
    with engine.connect() as owner:
        assert owner.exec_driver_sql("SHOW transaction_read_only").scalar() == "off"
    engine.dispose()


@pytest.fixture
def connection(sqlite_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite", check_same_thread=False)) as opened:
        yield opened


def test_a_function_may_return_a_cursor_tuples_or_dicts(grader, connection):
    def dicts(sql):
        return [dict(enumerate(row)) for row in connection.execute(sql)]

    for function in (connection.execute, lambda sql: connection.execute(sql).fetchall(), dicts):
        grade = grader(function)
        assert grade.rating("SELECT name, id FROM item;", "SELECT id, name FROM item") == "good"
        assert grade.rating("SELECT 4 WHERE ';' <> 'insert into' -- it's; fine") == "good"
        assert grade.rating("SELECT 4", "SELECT 4 WHERE 0") == "pending"
        for sql in ("SELECT nope", "DELETE FROM item", "WITH a AS (SELECT 1) DELETE FROM item"):
            assert grade.rating(sql) == "bad"
    assert connection.total_changes == 0


def test_a_function_may_ask_for_the_case(grader):
    grade = grader(lambda sql, case: [(case.input["n"] if "item" in sql else 4,)])
    assert (grade.rating("SELECT 4", n=4), grade.rating("SELECT 4", n=5)) == ("good", "bad")


def test_a_function_that_cannot_connect_is_missing_evidence(grader):
    def down(sql):
        raise RuntimeError("no route to mysql://me:s3cret@db/shop")

    judgment = grader(down)("SELECT 4")
    assert judgment.status == "missing"
    assert Secrets().hidden(judgment.explanation).endswith("mysql://me:[redacted]@db/shop")
    assert "must return a cursor" in grader(lambda sql: ["id"])("SELECT 4").explanation


def test_a_slow_query_on_a_shared_connection_costs_no_other_its_rating(grader):
    connection, released = threading.Lock(), threading.Event()

    def run_query(sql):
        with connection:
            return [(released.wait() * 4 if "slow" in sql else 4,)]

    threads = set(threading.enumerate())
    grade = grader(run_query, timeout_s=0.2)
    assert "timed out" in grade("SELECT slow").explanation
    assert grade.rating("SELECT 4") == grade.rating("SELECT 4", "SELECT 2 + 2") == "missing"
    released.set()
    for thread in set(threading.enumerate()) - threads:
        thread.join()
    assert grade.rating("SELECT 4") == grade.rating("SELECT 4", "SELECT 2 + 2") == "good"


def test_a_lock_that_a_function_meets_is_missing_evidence(grader, connection, tmp_path):
    connection.execute("PRAGMA busy_timeout = 0")
    grade, right = grader(connection.execute), "SELECT max(id) FROM item"
    assert grade.rating(right) == "good"
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert grade.rating(right) == "missing"
    assert grade.rating(right) == "good"


@pytest.mark.parametrize(
    ("sql", "runs"),
    [
        (r"SELECT 'O\'Brien', 'moved into storage'", True),
        (r"SELECT 'O\'Brien', 'moved into storage', 'D\'Arcy'", True),
        ("SELECT $$a; b$$", True),
        ("SELECT [Paid Into] FROM t LIMIT 1", True),
        ("SELECT `update`, t.update, insert(a, 1, 2, 'b'), truncate(b, 2) FROM t", True),
        ("/* drop it */ (SELECT 1) UNION (SELECT 2); -- done", True),
        ("SELECT a FROM t MODEL DIMENSION BY (a) MEASURES (b) RULES (b[1] = 2)", True),
        ("WITH x AS (SELECT 1) UPDATE t AS z SET a=0", False),
        ("WITH x AS (DELETE FROM t RETURNING a) SELECT * FROM x", False),
        ("WITH x AS (SELECT 1) MERGE t USING x ON 1 = 1 WHEN MATCHED THEN DELETE", False),
        ("SELECT * INTO copy FROM t", False),
        ("SELECT a FROM t INTO OUTFILE 'made'", False),
        ("SELECT 1 DROP TABLE t", False),
        ("SELECT 1; SELECT 2", False),
        (r"SELECT 'a\'; DELETE FROM t; --'", False),
        ("I cannot answer that.", False),
        ("-- no idea", False),
    ],
)
def test_a_function_is_given_only_queries_that_read(grader, sql, runs):
    given = []
    grader(lambda sql: given.append(sql) or [(4,)])(sql)
    assert (sql in given) is runs


def test_an_interrupted_query_does_not_answer_the_next(grader, sqlite_url):
    grade = grader(sqlite_url)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pickle.load", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            grade.rows("SELECT 1")
    assert grade.rows("SELECT 2") == [[2]]


def test_a_ground_truth_runs_once(grader, connection):
    seen = []
    connection.set_trace_callback(seen.append)
    grade = grader(connection.execute)
    for sql in ("SELECT 1", "SELECT 2", "SELECT 0"):
        grade(sql, "SELECT 0")
    assert seen == ["SELECT 0", "SELECT 1", "SELECT 2"]


def test_sqlite_needs_no_heavy_library(sqlite_url):
    script = f"""
import pathlib, sys
from pytest_oloproof.model.case import Case
from pytest_oloproof.evaluators.sql import SqlResult
evaluator = SqlResult(database={sqlite_url!r}).bound("ok", pathlib.Path())
assert evaluator.judge(Case(expected="SELECT 1"), "SELECT 2 - 1").passed
assert not {{"sqlalchemy", "sqlglot", "duckdb", "psycopg", "numpy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
