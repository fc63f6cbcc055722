project: bookings
dataset: turns.jsonl
system: {name: booking-bot, callable: "bot:reply"}
evaluators:
  - {type: contains, criterion: right_reply}
metrics:
  - {id: whole_conversation, type: every_case_in_group, criterion: right_reply}
