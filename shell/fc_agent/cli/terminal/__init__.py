"""`fc-agent` without a command: a conversation at the terminal.

The agent runs on trio in the main thread, under a `Controller`. It talks to the person through a `Screen`: `inline`,
which has a thread of its own, or `plain`.
"""
