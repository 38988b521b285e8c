"""Fills from evidence: reference images and repeated motifs. The pipelines do not import it, since it needs OpenCV."""
