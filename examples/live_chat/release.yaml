rules:
  - {id: conversation-floor, metric: whole_conversation, min: 0.8}
