"""Three intent classifiers, trained on BANKING77's train.csv when they are first called."""

import csv
import threading
from functools import cache
from pathlib import Path

TRAINING_SET = Path(__file__).parent / "data" / "train.csv"
_training = threading.Lock()  # calls come from several threads at once


@cache
def _model(analyzer, ngram_range, learner="svm"):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    with TRAINING_SET.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    features = TfidfVectorizer(analyzer=analyzer, ngram_range=ngram_range, sublinear_tf=True)
    model = make_pipeline(
        features, LinearSVC(random_state=0) if learner == "svm" else MultinomialNB()
    )
    return model.fit([row["text"] for row in rows], [row["category"] for row in rows])


def _predict(text, *design):
    with _training:
        return _model(*design).predict([text])[0]


def by_words(text):
    return _predict(text, "word", (1, 1))


def by_characters(text):
    return _predict(text, "char_wb", (2, 4))


def by_naive_bayes(text):
    return _predict(text, "word", (1, 1), "bayes")
