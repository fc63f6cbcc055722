version: 1
project: booking
dataset: conversations.jsonl
system: {name: booking, version: v1, callable: "app:reply"}
evaluators:
  - {type: exact_match, criterion: right_city, field: city}
metrics:
  - {id: whole_conversation, type: every_case_in_group, criterion: right_city}
slices: [metadata.lang]
