"""A support bot that routes questions by keyword."""

REPLIES = {
    "refund": "I have started a refund. It reaches your card within five days.",
    "account": "I have sent you a link to get back into your account.",
    "shipping": "Your parcel's latest scan is on the tracking page.",
    "other": "I have passed this to a colleague, who will write to you today.",
}


def route(question, keywords):
    text = question.lower()
    label = next((label for word, label in keywords.items() if word in text), "other")
    return {"label": label, "answer": REPLIES[label]}


FIRST_KEYWORDS = {"refund": "refund", "password": "account", "parcel": "shipping"}
MORE_KEYWORDS = {"money back": "refund", "log in": "account", "deliver": "shipping"}


def answer(given):
    return route(given["question"], FIRST_KEYWORDS)


def answer_fixed(given):
    return route(given["question"], FIRST_KEYWORDS | MORE_KEYWORDS)
