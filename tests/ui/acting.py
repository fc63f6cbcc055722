"""What a person does on the UI's pages, and what a page sends to the server."""

import json
import re

import requests

# Holds the page's requests for one action until the test calls `release()`.
HOLD = """(action) => {
  const send = window.fetch;
  const released = new Promise((resolve) => (window.release = resolve));
  window.fetch = async (address, options) => {
    if (address === action) {
      window.isHeld = true;
      await released;
    }
    return send(address, options);
  };
}"""


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def read_ratings(workspace):
    rated = read_lines(workspace.path / "oloproof.ratings.jsonl")
    return {each["case"]: (each["rating"], each.get("note")) for each in rated}


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def press(page, key):
    """Like a person, wait until the buttons are ready."""
    page.locator('.rating [aria-disabled="false"]').first.wait_for()
    page.keyboard.press(key)


def ask(address, action, **body):
    return requests.post(address + action, json=body, timeout=60).json()


def read_page_data(address):
    return json.loads(re.search(r'id="data">(.*?)</script>', requests.get(address).text)[1])
