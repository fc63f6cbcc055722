"""Answers questions on campsites by quoting the passage of a handbook that fits them best."""

import json
import re
from pathlib import Path

LINES = Path(__file__).with_name("handbook.jsonl").read_text().splitlines()
HANDBOOK = [json.loads(line) for line in LINES]
FILLER = {"a", "at", "i", "is", "the"}
SYNONYMS = {"late": "close", "fee": "costs", "pets": "dogs", "wash": "showers"}


def words(text):
    return set(re.findall(r"[a-z]+", text.lower())) - FILLER


def retrieve(question, handbook, synonyms):
    wanted = {synonyms.get(word, word) for word in words(question)}
    passages = [each for each in handbook if each["site"] in question]
    matching = [each for each in passages if wanted & words(each["text"])]
    return sorted(matching, key=lambda each: -len(wanted & words(each["text"])))[:3]


def answer(question, handbook=HANDBOOK, synonyms=None):
    retrieved = retrieve(question, handbook, synonyms or {})
    if not retrieved:
        return {"answer": "I could not find that.", "retrieved": [], "citations": []}
    best = retrieved[0]
    return {
        "answer": f"At {best['site']}, {best['text']}.",
        "retrieved": [each["id"] for each in retrieved],
        "citations": [best["id"]],
    }


def answer_v2(question):
    """Knows some synonyms, and leaves out the oldest passages."""
    return answer(question, [each for each in HANDBOOK if each["year"] > 2020], SYNONYMS)
