version: 1
rules:
  - {id: usable, metric: intents.macro_f1, min: 0.70}
