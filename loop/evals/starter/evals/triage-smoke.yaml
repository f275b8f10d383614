id: triage-smoke
prompt: |
  Route the customer's message to one team. Reply in JSON, with the key "team".

  - billing: invoices, charges, refunds and payments
  - technical: errors, crashes, bugs and slow pages

  Message: {{message}}
cases:
  - case_id: refund
    inputs:
      message: Please refund my last payment.
    assert:
      - &names-a-team
        type: is-valid-json-schema
        value:
          type: object
          properties:
            team: { enum: [billing, technical] }
          required: [team]
      - type: contains
        value: billing
  - case_id: error-page
    inputs:
      message: Every page shows an error since this morning.
    assert:
      - *names-a-team
      - type: not-contains
        value: billing
thresholds:
  pass_rate: 1.0
