- agent:
  - prompt:
      text: When do you open?
      output_schema:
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
      opening: 0
  - ask:
      request:
        type: result/offer_tool
      reply:
        type: done
  - model:
      heading: 0
      reply:
        type: answer
        message:
          type: assistant
          parts:
          - type: text
            text: Let me see, Bob.
          - type: tool_call
            id: call_1_0
            name: final_result
            arguments:
              message: We open at nine.
              refunded_orders: []
          origin: openai-chat:openai-chat/test
        finish: tool_calls
      usage:
        input: 220
        output: 18
      stream:
        deltas: i1YqSVbSiTY00zE0itWJNjbTMYiNBQA=
  - ask:
      request:
        type: access/inspect
        call_id: call_1_0
      reply:
        type: access/found
  - call:
      id: call_1_0
      name: final_result
      arguments:
        message: We open at nine.
        refunded_orders: []
      reply:
        type: tool_done
        output: Accepted.
  - end:
      stop_reason: completed
- agent:
  - prompt:
      text: Refund order 7.
      output_schema:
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
      opening: 1
  - ask:
      request:
        type: result/offer_tool
      reply:
        type: done
  - model:
      heading: 0
      reply:
        type: answer
        message:
          type: assistant
          parts:
          - type: text
            text: I will ask for that refund, Ann.
          - type: tool_call
            id: call_2_0
            name: refund
            arguments:
              order: 7
          origin: openai-chat:openai-chat/test
        finish: tool_calls
      usage:
        input: 220
        output: 12
      stream:
        deltas: i1YqKUlW0ok2NNMBIrNYnWgjHQMdg9hYAA==
  - ask:
      request:
        type: access/inspect
        call_id: call_2_0
      reply:
        type: access/found
  - ask:
      request:
        type: permissions/approve
        call_id: call_2_0
        reason: the tool asks for approval
        rules:
        - refund
        access:
          type: access/found
      reply:
        type: deferred
