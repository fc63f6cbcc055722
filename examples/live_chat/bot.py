"""A bot that books a table. It needs a day and a number of guests, in any order."""

import re

DAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"


def reply(message, history):
    said = " ".join([*(turn["input"] for turn in history), message]).lower()
    days, guests = re.findall(DAYS, said), re.findall(r"\d+", said)
    if not days:
        return "Which day would you like?"
    if not guests:
        return "For how many guests?"
    return f"Booked for {guests[-1]} on {days[-1].title()}."
