"""Covers the shapes of a sketch with materials, in the perspective and the light of their wall."""
