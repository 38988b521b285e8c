"""Scores and timings of fills, cleaning and detection."""
