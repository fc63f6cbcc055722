KEYWORDS = {
    "refund": ("refund", "money back"),
    "account": ("password", "log in"),
    "shipping": ("parcel", "deliver"),
}


def classify(question):
    text = question.lower()
    return next(
        (label for label, words in KEYWORDS.items() if any(w in text for w in words)), "other"
    )


def answer(question):
    label = classify(question)
    return {"label": label, "answer": f"Thank you. Our {label} team will write to you today."}
