"""Other ways to run the agent: under asyncio, for an editor, on Temporal. Private: import from `fc_agent`."""
