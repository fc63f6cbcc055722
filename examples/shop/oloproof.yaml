version: 1
project: shop
dataset: questions.jsonl
system: {name: analyst, version: v1, callable: "analyst:write_sql"}
evaluators:
  - {type: sql_result, criterion: correct, field: sql, database: "sqlite:///shop.db"}
slices: [metadata.topic]
