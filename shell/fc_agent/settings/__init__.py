"""Settings: their files, their layers and their meaning. Private: import from `fc_agent`."""
