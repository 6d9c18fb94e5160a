"""Sessions as Temporal workflows. Private: use `fc-agent worker` and `fc-agent submit`.

workflow    steps the machine; the session's one writer
activities  what the workflow asks of a worker, and the thread that does it
mirror      a worker's copy of a session, on which the shell's handlers run
journal     reading and appending without holding the session open
messages    what passes through Temporal
client      connecting and sending, with large values kept out of Temporal's history
submission  what `fc-agent submit` does, and how it follows a turn in the journal
"""
