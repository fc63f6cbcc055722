version: 1
project: support-bot
dataset: data/support.jsonl
system: {name: support-bot, version: v1, callable: "app:answer", timeout_s: 30}
evaluators:
  - {type: exact_match, criterion: exact_label, field: label}
  - type: json_schema
    criterion: format_valid
    schema: {type: object, required: [answer, label]}
  - {type: regex, criterion: pii_free, field: answer, pattern: '\b\d{3}-\d{2}-\d{4}\b', pass_if: no_match}
