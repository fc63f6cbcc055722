version: 1
project: banking77
dataset: {path: data/test.csv, input: text, expected: category}
system: {name: intents, version: words, callable: "classifier:by_words"}
evaluators:
  - {type: exact_match, criterion: right_intent}
metrics:
  - {id: intents, type: classification, criterion: right_intent}
