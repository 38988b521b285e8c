"""Training of the networks of model format 1, which the bundled models have."""
