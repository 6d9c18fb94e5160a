"""The pure core of fc-agent."""
