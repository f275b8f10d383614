baseline: first
rules:
  - metric: accuracy
    direction: higher_is_better
    severity: blocker
    allowed_delta: 0.05
