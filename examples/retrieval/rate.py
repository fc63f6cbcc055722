"""Stands in for you: reads a sample as JSON, and prints the letter to type for each answer.

An answer is good if it cites the passage that is relevant today.
"""

import json
import sys

for case in json.load(sys.stdin):
    print("g" if case["output"]["citations"] == case["expected"]["relevant"] else "b")
