"""Recording and replaying what an agent's provider says."""
