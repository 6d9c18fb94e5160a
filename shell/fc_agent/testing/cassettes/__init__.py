"""Cassettes: what an agent's effects came to, kept in files and played back.

The machine is pure, so the outcomes of its effects decide all that it does. A cassette holds those outcomes, and beside
each what the agent had been told by then. Playback runs the real machine, policies and the user's own tools, hands out
the recorded outcomes for the rest, and compares.

cassette     the public class
format       the entries and their files
transcriber  turns an agent's events and effects into entries, for the recorder, the player and the export
recorder     listens to live agents
export       makes a cassette of a journal
player       stands in for the world
substitutes  stand in for the features that act outside any effect
comparison   decides whether a difference fails the playback, and shows it
redaction    keeps secrets, paths and what varies out of the files
changes      saves and plays the files that an effect changed
capture      saves the workspace, for `run --record`
"""
