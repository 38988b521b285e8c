"""Projects: one original, and an append-only history of steps."""
