"""The fc-agent command. Private: import from `fc_agent`."""
