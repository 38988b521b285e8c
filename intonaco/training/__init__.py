"""Training of the inpainting, degradation and context networks."""
