"""What outlives a process: journals and stored output. Private: import from `fc_agent`."""
