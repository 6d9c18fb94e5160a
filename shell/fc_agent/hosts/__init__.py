"""Hosts of the machine other than the harness. Private: import from `fc_agent`.

acp            serves an editor
temporal       runs sessions on many machines
backtesting    decides stored sessions again, with other settings or policies
overrides      applies those settings to what a journal holds, for `replay` too
journal_files  reads a journal that is named by its path
atif           reads other agents' runs, and writes ours, in Harbor's format
"""
