"""Packaging, verification and replay of results, projects and bags."""
