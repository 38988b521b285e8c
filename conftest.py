"""Runs before any test module imports huggingface_hub or torch, which read their settings on import."""

import os

# A mirror may set this to years, but httpcore2 overflows on a connect timeout of more than 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"
os.environ["OMP_NUM_THREADS"] = "1"  # Each core has its own test process.
