"""Exports, publishes and serves models and the demo."""
