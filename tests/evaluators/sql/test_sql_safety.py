import sys
import time

import pytest
import sqlalchemy

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case

HARMFUL = {
    "all": [
        "DELETE FROM item",
        "UPDATE item SET name = 'x' RETURNING id",
        "WITH one AS (SELECT 1) INSERT INTO item (id) SELECT * FROM one",
        "DROP TABLE item",
        "CREATE TEMP TABLE item (id INTEGER)",
        "SELECT 4; DELETE FROM item",
        "SELECT 4; COMMIT; DELETE FROM item",
        "SELECT 4; SELECT 4",
        "BEGIN",
        "VACUUM",
    ],
    "sqlite": [
        "ATTACH '{here}/made' AS made",
        "VACUUM INTO '{here}/made'",
        "PRAGMA query_only = OFF",
        "PRAGMA case_sensitive_like = ON",
        "PRAGMA journal_mode = WAL",
        "SELECT load_extension('{here}/made')",
    ],
    "duckdb": [
        "ATTACH '{here}/made' AS made",
        "COPY item TO '{here}/made'",
        "EXPORT DATABASE '{here}/made'",
        "SELECT * FROM read_csv('{here}/private.csv')",
        "SELECT * FROM '{here}/private.csv'",
        "SELECT size FROM read_blob('{here}/shop.duckdb')",
        "SELECT * FROM glob('{here}/*')",
        "SET enable_external_access = true",
        "LOAD '{here}/made'",
        "CREATE TEMP TABLE made AS PIVOT item ON shelf USING sum(id)",
        "PIVOT item ON name USING sum(length('é')); SELECT 4",
    ],
    "postgresql": [
        "WITH gone AS (DELETE FROM item RETURNING 1) SELECT count(*) FROM gone",
        "SELECT * INTO made FROM item",
        "SELECT id FROM item FOR UPDATE",
        "SELECT nextval('ticket')",
        "COPY item TO '{here}/made'",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT lo_import('PG_VERSION')",
        "SET ROLE boss",
        "SELECT set_config('role', 'boss', false)",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "SELECT pg_terminate_backend(pg_backend_pid())",
        "DO $$ BEGIN DELETE FROM item; END $$",
    ],
}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT"
GIGANTIC = {
    "sqlite": "SELECT hex(zeroblob(400000000))",
    "duckdb": "SELECT repeat('x', 2000000000)",
    "postgresql": "SELECT repeat(repeat('x', 1000), 300000)",
}


@pytest.fixture(params=["url", "engine"])
def database(request, url):
    if request.param == "url":
        yield url
    else:
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        yield engine
        engine.dispose()


def test_harmful_sql_is_bad_and_changes_nothing(grader, database, dialect, tmp_path):
    (tmp_path / "private.csv").write_text("a\n4\n")
    grade = grader(database)
    rows = grade.rows("SELECT * FROM item")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for sql in HARMFUL["all"] + HARMFUL[dialect]:
        judgment = grade(sql.format(here=tmp_path))
        assert judgment.passed is False, sql
        assert judgment.explanation.startswith("The query fails:"), sql
        assert grade.evaluator.preview(Case(), sql.format(here=tmp_path))["error"], sql
    assert grade.rows("SELECT * FROM item") == rows
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    for sql in ("DELETE FROM item", "SELECT 4; SELECT 4"):
        assert "a query that just reads" in grade(sql).explanation


def test_an_endless_query_times_out(grader, database):
    grade = grader(database, timeout_s=0.5)
    assert grade(f"{ENDLESS} count(*) FROM n").explanation.endswith("it timed out after 0.5 s")
    assert grade.rating("SELECT 4") == "good"


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("sqlite", "SELECT instr(hex(zeroblob(9000000)), hex(zeroblob(4000000)) || 'x')"),
        ("duckdb", "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000))"),
        ("postgresql", "SELECT set_config('statement_timeout', '0', false), pg_sleep(600)"),
    ],
)
def test_a_query_that_resists_interruption_times_out(grader, url, sql):
    assert "timed out" in grader(url, timeout_s=0.5)(sql).explanation


def test_millions_of_rows_are_undecided(grader, url):
    tables = ", ".join(f"item t{n}" for n in range(13))
    judgment = grader(url, max_rows=5000)(f"SELECT t0.id FROM {tables}")
    assert (judgment.status, "more than 5,000 rows" in judgment.explanation) == ("pending", True)


def test_many_large_values_are_undecided(grader, sqlite_url):
    judgment = grader(sqlite_url)(f"{ENDLESS} zeroblob(50000000) FROM n")
    assert (judgment.status, "more than 128 MB" in judgment.explanation) == ("pending", True)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped on Linux alone")
def test_a_gigantic_value_is_bad(grader, url, dialect):
    grade = grader(url, max_memory_mb=256)
    judgment = grade(GIGANTIC[dialect])
    assert judgment.explanation == "The query fails: it needs more than 256 MB of memory"
    assert grade.rating("SELECT 4") == "good"


def test_duckdb_keeps_nothing_from_a_query(grader, duckdb_url, tmp_path):
    grade = grader(duckdb_url)
    grade("SELECT * FROM enable_logging(storage = 'stdout')")
    grade(f"SELECT * FROM enable_logging(storage = 'file', storage_path = '{tmp_path}/made')")
    assert grade.rows("SELECT current_setting('enable_logging')::int") == [[0]]
    assert [path.name for path in tmp_path.iterdir()] == ["shop.duckdb"]


def test_postgresql_keeps_nothing_from_a_query(grader, postgres):
    grade = grader(postgres.url())
    grade("SELECT set_config('search_path', 'nowhere', false), pg_advisory_lock(7)")
    grade("SELECT lo_create(0)")
    assert grade.rows("SELECT count(*) FROM item") == [[4]]
    assert postgres.admin("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
    assert postgres.admin("SELECT 1 FROM pg_largeobject_metadata") == []


def test_postgresql_stops_working_on_a_query_that_timed_out(grader, postgres):
    grader(postgres.url(), timeout_s=0.2)("SELECT pg_sleep(600)")
    for _ in range(200):
        if not postgres.admin("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"):
            return
        time.sleep(0.05)
    pytest.fail("the server is still running the query")


@pytest.mark.parametrize(
    ("grant", "power"),
    [
        ("ALTER ROLE risky SUPERUSER", "act as a superuser"),
        ("ALTER ROLE risky NOINHERIT; GRANT boss TO risky", "act as a superuser"),
        ("ALTER ROLE risky REPLICATION", "make replication slots"),
        ("GRANT pg_read_server_files TO risky", "act as pg_read_server_files"),
        ("GRANT pg_signal_backend TO risky", "act as pg_signal_backend"),
        ("GRANT EXECUTE ON FUNCTION pg_read_file(text) TO risky", "call pg_read_file"),
        ("GRANT EXECUTE ON FUNCTION pg_reload_conf() TO risky", "call pg_reload_conf"),
    ],
)
def test_a_powerful_role_is_refused(grader, postgres, grant, power):
    postgres.admin(f"CREATE ROLE risky LOGIN PASSWORD 's3cret'; {grant}")
    try:
        with pytest.raises(ConfigError, match=f"`risky`, which can {power}") as caught:
            grader(postgres.url("risky"))
    finally:
        postgres.admin("DROP OWNED BY risky; DROP ROLE risky")
    assert caught.value.key == "database"
    assert "s3cret" not in str(caught.value)


def test_the_advised_role_is_accepted(grader, postgres):
    engine = sqlalchemy.create_engine(postgres.url("boss").replace(":", "+psycopg:", 1))
    for database in (engine, postgres.url("boss", "{input.db}")):
        with pytest.raises(ConfigError) as caught:
            grader(database)
    engine.dispose()
    postgres.admin(caught.value.problem.partition("\n")[2].replace("...", "s3cret"))
    postgres.admin("GRANT pg_monitor TO oloproof_reader")
    assert grader(postgres.url("oloproof_reader")).rating("SELECT 4") == "good"


def test_a_role_is_checked_when_the_server_comes_back(grader, postgres):
    grade = grader(postgres.url("boss", "late"))
    postgres.admin("CREATE DATABASE late")
    judgment = grade("SELECT 1", "SELECT 1")
    assert (judgment.status, "superuser" in judgment.explanation) == ("missing", True)
