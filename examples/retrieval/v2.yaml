version: 1
project: campsites
dataset: questions.jsonl
system: {name: campsites, version: v2, callable: "app:answer_v2"}
evaluators:
  - {type: mrr, field: retrieved, expected_field: relevant}
  - {type: citations, criterion: cites_a_source, context_field: retrieved}
  - type: rubric_judge
    criterion: helpful
    field: answer
    provider: openai_compatible
    base_url: ${JUDGE_URL}
    model: stand-in
    rubric_text: The answer gives what was asked for, and is true today.
