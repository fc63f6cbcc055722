"""A stand-in for a text-to-SQL model: the first pattern that fits the question gives the query."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

SALES = "FROM orders o JOIN products p ON p.id = o.product_id"
RULES = {
    "sold out|out of stock|run out": "SELECT name FROM products WHERE stock <= 0",
    "running low|reorder": "SELECT name, stock FROM products WHERE stock < 20 ORDER BY stock",
    "never|no orders": "SELECT name FROM customers EXCEPT "
    "SELECT c.name FROM customers c JOIN orders o ON o.customer_id = c.id",
    "repeat|more than once": "SELECT c.name FROM customers c "
    "JOIN orders o ON o.customer_id = c.id GROUP BY c.id HAVING count(*) > 1",
    "by category|each category": f"SELECT p.category, sum(o.quantity * p.price) AS revenue {SALES} "
    "WHERE o.status <> 'cancelled' GROUP BY p.category",
    "category": f"SELECT p.category, sum(o.quantity * p.price) AS revenue {SALES} "
    "GROUP BY p.category",
    "revenue|earn": f"SELECT sum(o.quantity * p.price) {SALES} WHERE o.status <> 'cancelled'",
    "best.sell|most units": f"SELECT p.name {SALES} WHERE o.status <> 'cancelled' "
    "GROUP BY p.id ORDER BY sum(o.quantity) DESC LIMIT 1",
    "most expensive|highest price": "SELECT name FROM products ORDER BY price DESC LIMIT 1",
    "cheapest|lowest price": "SELECT name FROM products ORDER BY price LIMIT 1",
    "average|mean": "SELECT sum(price) / count(*) FROM products",
    "cancel": "SELECT count(id) FROM orders WHERE status = 'cancelled'",
    "open|waiting": "SELECT id FROM orders WHERE status = 'open'",
    "month": "SELECT strftime('%m', placed) AS month, count(*) AS orders FROM orders GROUP BY 1",
    "leeds": "SELECT name FROM customers WHERE city = 'Leeds'",
    "city": "SELECT count(*) AS customers, city FROM customers GROUP BY city",
    "newest|most recently": "SELECT name FROM customers ORDER BY joined DESC LIMIT 1",
    "teas": "SELECT name FROM products WHERE category = 'tea'",
    "customers": "SELECT count(*) FROM customers",
}


def write_sql(given):
    fitting = (sql for words, sql in RULES.items() if re.search(words, given["question"].lower()))
    return {"sql": next(fitting, "SELECT * FROM products")}


def build_database(script):
    database = script.with_suffix(".db")
    if database.exists() and database.stat().st_mtime > script.stat().st_mtime:
        return
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(script.read_text(encoding="utf-8"))
        draft = script.with_suffix(f".{os.getpid()}")  # several workers may build it at once
        draft.write_bytes(connection.serialize())
    draft.replace(database)


build_database(Path(__file__).with_name("shop.sql"))
