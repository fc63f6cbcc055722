project: shop-agent
dataset: requests.jsonl
system: {name: agent, callable: "agent:answer"}
evaluators:
  - {type: tool_calls, criterion: right_tools, match: exact}
  - {type: tool_limits, criterion: no_loops, max_calls: 3, max_repeats: 1}
replay: {hosts: [127.0.0.1]}
pricing: {model: stand-in, input_per_mtok: 0.15, output_per_mtok: 0.60}
