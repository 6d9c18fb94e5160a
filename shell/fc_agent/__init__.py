"""The trio shell of fc-agent."""
