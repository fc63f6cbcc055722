project: simulated-bookings
dataset: wishes.jsonl
system: {name: booking-bot, callable: "bot:reply"}
user: {callable: "guest:speak", max_turns: 4}
evaluators:
  - {type: contains, criterion: booked}
