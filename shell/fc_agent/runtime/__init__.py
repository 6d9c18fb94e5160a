"""Agents at work: the driver, effect handlers and live frames. Private: import from `fc_agent`."""
