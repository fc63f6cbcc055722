import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_oloproof.evaluators.sql import SqlResult
from pytest_oloproof.model.case import Case

SHOP = """
CREATE TABLE item (id INTEGER, name TEXT, price DOUBLE PRECISION, shelf TEXT);
INSERT INTO item VALUES
    (1, 'pen', 1.5, 'a'), (2, 'ink', 4.25, 'a'), (3, 'pad', 2.0, 'b'), (4, 'cap', NULL, NULL);
"""


def unavailable(reason):
    (pytest.fail if os.environ.get("OLOPROOF_TEST_REQUIRE_ALL") else pytest.skip)(reason)


@dataclass
class Server:
    """A PostgreSQL of our own, which listens only on a socket in `folder`."""

    folder: Path

    def url(self, role="clerk", database="shop"):
        return f"postgresql://{role}:s3cret@/{database}?host={self.folder}"

    def admin(self, sql, database="shop"):
        import psycopg

        with psycopg.connect(self.url("boss", database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (installed and installed[-1])
    if not initdb:
        unavailable("PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql")
    # Not tmp_path: a socket's path must be short, and open to the server's user.
    with tempfile.TemporaryDirectory(prefix="pg-") as name:
        folder, user = Path(name), "nobody" if os.geteuid() == 0 else None
        (folder / "password").write_text("s3cret")
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-Uboss", "-Amd5", "--pwfile=password", "-EUTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h '' -k {folder} -F")
        try:
            server = Server(folder)
            # The clerk owns the data, so that only our guards stand between a query and a write.
            server.admin("CREATE ROLE clerk LOGIN PASSWORD 's3cret'", "postgres")
            server.admin("CREATE DATABASE shop OWNER clerk", "postgres")
            server.admin(f"SET ROLE clerk; {SHOP} CREATE SEQUENCE ticket")
            yield server
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def sqlite_url(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as connection:
        connection.executescript(SHOP)
    return f"sqlite:///{tmp_path}/shop.sqlite"


@pytest.fixture
def duckdb_url(tmp_path):
    import duckdb

    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.execute(SHOP)
    return f"duckdb:///{tmp_path}/shop.duckdb"


@pytest.fixture
def postgresql_url(postgres):
    return postgres.url()


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def dialect(request):
    return request.param


@pytest.fixture
def url(request, dialect):
    return request.getfixturevalue(f"{dialect}_url")


class Grader:
    def __init__(self, evaluator):
        self.evaluator = evaluator

    def __call__(self, sql, truth="SELECT count(*) FROM item", **inputs):
        return self.evaluator.judge(Case(input=inputs, expected={"sql": truth}), sql)

    def rating(self, *queries, **inputs):
        judgment = self(*queries, **inputs)
        return {True: "good", False: "bad", None: judgment.status}[judgment.passed]

    def rows(self, sql):
        shown = self.evaluator.preview(Case(), sql)
        assert shown["error"] is None
        return shown["rows"]


@pytest.fixture
def grader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = []

    def make(database, **options):
        made.append(SqlResult(field="sql", database=database, **options).bound("ok", tmp_path))
        return Grader(made[-1])

    yield make
    for evaluator in made:
        evaluator.close()
