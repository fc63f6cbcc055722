"""Whether SQL in an unknown dialect is one query that only reads.

Dialects disagree on where a string or a name ends, so the text is read in several.
"""

from contextlib import suppress
from typing import Any

import sqlglot
from sqlglot import Token, TokenType, exp
from sqlglot.errors import SqlglotError, TokenError

# Between them, these know $$strings$$, backslash escapes, [names], `names` and # comments.
_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery")
_OPENING_WORDS = {"SELECT", "WITH", "VALUES", "TABLE", "FROM", "PIVOT", "UNPIVOT"}
_WRITING_TOKENS = {
    TokenType[name]
    for name in "SEMICOLON INTO INSERT UPDATE DELETE MERGE CREATE ALTER DROP TRUNCATE".split()  # noqa: SIM905
}
_WRITING_NODES = (exp.DML, exp.DDL, exp.Drop, exp.Into, exp.Lock, exp.Command)


def only_reads(sql: str) -> bool:
    """Tokens settle most texts, even in syntax that sqlglot cannot parse. A parse does the rest."""
    readings = {}
    for dialect in _DIALECTS:
        with suppress(TokenError):
            tokens = sqlglot.tokenize(sql, dialect)
            if _opens_as_query(tokens):
                readings[dialect] = tokens
    if not any(map(_may_write, readings.values())):
        return bool(readings)
    parses = list(filter(None, (_parse(sql, dialect) for dialect in readings)))
    return bool(parses) and all(
        len(statements) == 1 and not statements[0].find(*_WRITING_NODES) for statements in parses
    )


def _opens_as_query(tokens: list[Token]) -> bool:
    words = (token.text.upper() for token in tokens if token.token_type != TokenType.L_PAREN)
    return next(words, None) in _OPENING_WORDS


def _may_write(tokens: list[Token]) -> bool:
    """The last token is left out, since a query may end in a semicolon."""
    return any(token.token_type in _WRITING_TOKENS for token in tokens[:-1])


def _parse(sql: str, dialect: str) -> list[Any]:
    """The statements, or none if the text is not SQL in this dialect."""
    with suppress(SqlglotError, RecursionError):
        parsed = sqlglot.parse(sql, dialect)
        # sqlglot takes a bare expression for a statement, such as the second half of `$$a; b$$`.
        if not any(isinstance(each, exp.Condition | exp.Alias) for each in parsed[1:]):
            return [each for each in parsed if each and not isinstance(each, exp.Semicolon)]
    return []
