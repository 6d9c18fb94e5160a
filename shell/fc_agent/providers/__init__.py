"""Routes and the HTTP transport. Private: import from `fc_agent`."""
