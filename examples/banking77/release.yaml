version: 1
rules:
  - {id: accuracy-floor, metric: right_intent, min: 0.85}
  - {id: every-intent, metric: intents.macro_f1, min: 0.85}
  - {id: stolen-cards, metric: intents.recall.lost_or_stolen_card, min: 0.60}
