"""Region planning, tiling, scaling and compositing, shared by every inpainting method."""
