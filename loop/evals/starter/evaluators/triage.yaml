id: triage
type: deterministic
metrics: [accuracy]
metric_definitions:
  accuracy: { version: "1.0.0", unit: ratio, direction: higher_is_better }
