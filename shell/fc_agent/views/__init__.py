"""How sessions, calls and results are put into words, for people and for scripts."""
