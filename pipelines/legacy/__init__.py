"""Inference-only code for format-1 models. Attribute and config names are part of that format."""
