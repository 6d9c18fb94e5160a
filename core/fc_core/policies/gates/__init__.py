"""Stop gates: what must hold before a turn may complete."""
