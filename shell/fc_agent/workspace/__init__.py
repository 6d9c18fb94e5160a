"""The user's project: its files, instructions and processes. Private: import from `fc_agent`."""
