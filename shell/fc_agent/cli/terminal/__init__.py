"""`fc-agent` without a command: a conversation at the terminal.

    keys -> Screen -> Action -> Controller -> Agent -> updates -> Narrator -> blocks and View -> Screen

The agent runs on trio in the main thread. The `Controller` performs the person's actions one at a time, and the
`Narrator` turns the agent's updates into output. What is finished is printed once, as a block. What is still changing
is in the `View`, and is redrawn. There are two screens: `inline`, with an editor and a thread of its own, and `plain`.
"""
