"""What happened in a session: one model, built from its records, and the forms that it is shown in."""
