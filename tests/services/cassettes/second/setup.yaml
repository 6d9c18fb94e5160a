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
    final_result: ''
  tools:
  - name: final_result
    description: 'Give your final answer. Call this by itself when all other work is done: it ends your turn.'
    parameters:
      properties:
        message:
          title: Message
          type: string
        refunded_orders:
          items:
            type: integer
          title: Refunded Orders
          type: array
      required:
      - message
      - refunded_orders
      title: Resolution
      type: object
    read_only: true
    role: plain
    concludes: true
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
    final_result: ''
  tools:
  - name: final_result
    description: 'Give your final answer. Call this by itself when all other work is done: it ends your turn.'
    parameters:
      properties:
        message:
          title: Message
          type: string
        refunded_orders:
          items:
            type: integer
          title: Refunded Orders
          type: array
      required:
      - message
      - refunded_orders
      title: Resolution
      type: object
    read_only: true
    role: plain
    concludes: true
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
