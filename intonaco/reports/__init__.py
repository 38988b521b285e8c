"""Reports, model cards and visualizations."""
