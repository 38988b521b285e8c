"""Deterministic corrections for legibility. Each is an affine color transform that varies smoothly over the image."""
