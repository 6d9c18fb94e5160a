"""Recordings of a turn: its HTTP exchanges, and all else that is needed to run it again."""
