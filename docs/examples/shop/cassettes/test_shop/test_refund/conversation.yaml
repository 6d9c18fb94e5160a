- agent:
  - prompt:
      text: Call refund for order 7.
      opening: 0
  - model:
      heading: 0
      news:
      - by: mode_notice
        text: 'Mode: build. Edits and most commands need the user''s approval.'
      reply:
        type: answer
        message:
          type: assistant
          parts:
          - type: text
            text: |
              Refund:
          - type: tool_call
            id: zbakjX4I9ovdqihmctnvljs9yFyq72Zu
            name: refund
            arguments:
              order: 7
          origin: openai-chat:llamacpp/smol
        finish: tool_calls
      usage:
        input: 530
        output: 33
      stream:
        deltas: i1YqAYJkJZ1oYx1jHUMgNIvViTY0srDQMTHXMTbTMTLRMTY2iY0FAA==
  - ask:
      request:
        type: access/inspect
        call_id: zbakjX4I9ovdqihmctnvljs9yFyq72Zu
      reply:
        type: access/found
  - call:
      id: zbakjX4I9ovdqihmctnvljs9yFyq72Zu
      name: refund
      arguments:
        order: 7
      reply:
        type: tool_done
        output: 'Order 7 is refunded: 25 euros.'
  - model:
      heading: 0
      reply:
        type: answer
        message:
          type: assistant
          parts:
          - type: text
            text: The result of the function indicates that the order 7 has been refunded, with the refund amount being 25 euros.
          origin: openai-chat:llamacpp/smol
      usage:
        input: 603
        output: 27
        cache_read: 562
      stream:
        deltas: dYvLDcAwCEN3ydmH8gvpLFG26P6qQ3ottuDJFrM9v9MwDQmD44ZcCEKHUE5OKGlnSZ1c9l2YwzqCpSH4Fggv1tonTMSoSqsd266wLBPsY5e1Xg==
  - end:
      stop_reason: completed
