"""A simulated guest, who answers what the bot asks. Yours might ask a model what to say."""


def speak(wish, history):
    if not history:
        return "I would like a table, please."
    question = history[-1]["output"]
    if "Which day" in question:
        return f"{wish['day']} would suit us."
    if "how many" in question:
        return f"There will be {wish['guests']} of us."
    return None
