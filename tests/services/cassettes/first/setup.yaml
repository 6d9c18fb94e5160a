openings:
- routes:
  - provider: openai-chat
    dialect: openai-chat
    model: test
    base_url: http://127.0.0.1:45499/v1
    vision: true
  given:
    profile: bare
    system_prompt: You are a shop's support agent. Refund an order only when asked.
  found:
    model: test
    base_url: http://127.0.0.1:45499/v1
  sources:
    refund: own
  tools:
  - name: refund
    description: Refund one of the customer's orders.
    parameters:
      type: object
      properties:
        order:
          type: integer
      required:
      - order
      additionalProperties: false
    needs_approval: true
    role: plain
- routes:
  - provider: openai-chat
    dialect: openai-chat
    model: test
    base_url: http://127.0.0.1:45499/v1
    vision: true
  given:
    profile: bare
    system_prompt: You are a shop's support agent. Refund an order only when asked.
  found:
    model: test
    base_url: http://127.0.0.1:45499/v1
  sources:
    refund: own
  tools:
  - name: refund
    description: Refund one of the customer's orders.
    parameters:
      type: object
      properties:
        order:
          type: integer
      required:
      - order
      additionalProperties: false
    needs_approval: true
    role: plain
headings:
- route:
    provider: openai-chat
    dialect: openai-chat
    model: test
    base_url: http://127.0.0.1:45499/v1
    vision: true
  yours:
    model: test
    system_prompt: You are a shop's support agent. Refund an order only when asked.
    own_tools:
      refund:
        description: Refund one of the customer's orders.
        parameters:
          type: object
          properties:
            order:
              type: integer
          required:
          - order
          additionalProperties: false
  system: You are a shop's support agent. Refund an order only when asked.
  tools:
    final_result: 24d8b1ecd6bb4243808b4538
    refund: f29c2f5b0b679f8ea0b522d6
