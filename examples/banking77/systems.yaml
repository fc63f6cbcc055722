version: 1
project: banking77
dataset: {path: data/test.csv, input: text, expected: category}
systems:
  - {name: words, callable: "classifier:by_words"}
  - {name: characters, callable: "classifier:by_characters"}
  - {name: naive-bayes, callable: "classifier:by_naive_bayes"}
evaluators:
  - {type: exact_match, criterion: right_intent}
metrics:
  - {id: intents, type: classification, criterion: right_intent}
