"""Implementations of the `Inpainter` and `RegionStage` protocols."""
