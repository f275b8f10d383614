id: triage
name: Support triage
prompt: triage
datasets: [triage]
evaluators: [triage]
# local:words needs no key and no download. Also: local, anthropic, anthropic:ID, openai:ID.
model_matrix: ["local:words"]
trials: 1
thresholds:
  accuracy: 0.8
