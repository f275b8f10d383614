id: triage
variables:
  message: { type: string }
template:
  - role: system
    content: |
      Route the customer's message to one team. Reply in JSON, with the key "team".

      - billing: invoices, charges, refunds and payments
      - technical: errors, crashes, bugs and slow pages
      - account: passwords, login, email address and profile
  - role: user
    content: "{{message}}"
output_contract:
  type: object
  properties:
    team: { type: string, enum: [billing, technical, account] }
  required: [team]
  additionalProperties: false
metadata:
  # The builtin adapter has the provider enforce output_contract.
  structured_output: true
