"""Built-in plugins that use what the user has on disk. Private: import from `fc_agent`."""
