"""Condition surveys: numbered and measured regions of damage, and their files."""
