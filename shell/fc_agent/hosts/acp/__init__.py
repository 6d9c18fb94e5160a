"""The host for editors, which speaks the Agent Client Protocol. Private."""
