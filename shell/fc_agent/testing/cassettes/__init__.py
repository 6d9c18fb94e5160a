"""Cassettes: what an agent's effects came to, kept in files and played back.

The machine is pure, so the outcomes of its effects decide all that it does. A cassette holds those outcomes, and beside
each what the agent had been told by then. Playback runs the real machine, policies and the user's own tools, hands out
the recorded outcomes for the rest, and compares.

format       the entries and their files
transcriber  an agent's events and effects as entries, for all three of the next
recorder     listens to live agents
player       stands in for the world, and compares
export       makes a cassette of a journal
redaction    keeps secrets, paths and what varies out of the files
changes      the files that an effect changed
cassette     the public class
"""
