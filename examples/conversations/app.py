"""A booking assistant that has to remember the city. It understands only English."""

import re


async def reply(given):
    found = re.search(r"hotel in (\w+)", given["messages"][0])
    city = found[1] if found else None
    return {"city": city, "text": f"Looking at hotels in {city}." if city else "Which city?"}
