"""The built-in tools, one a file. Private: import from `fc_agent`."""
