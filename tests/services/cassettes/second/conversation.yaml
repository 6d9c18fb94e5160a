- agent:
  - call:
      id: call_2_0
      name: refund
      arguments:
        order: 7
      reply:
        type: tool_done
        output: Order 7 is refunded.
  - model:
      heading: 0
      reply:
        type: answer
        message:
          type: assistant
          parts:
          - type: tool_call
            id: call_3_0
            name: final_result
            arguments:
              message: Ann, your money is on its way.
              refunded_orders:
              - 7
          origin: openai-chat:openai-chat/test
        finish: tool_calls
      usage:
        input: 282
        output: 18
      stream:
        deltas: i1ZKVtKJNjSK1Yk2MouNBQA=
  - ask:
      request:
        type: access/inspect
        call_id: call_3_0
      reply:
        type: access/found
  - call:
      id: call_3_0
      name: final_result
      arguments:
        message: Ann, your money is on its way.
        refunded_orders:
        - 7
      reply:
        type: tool_done
        output: Accepted.
  - end:
      stop_reason: completed
