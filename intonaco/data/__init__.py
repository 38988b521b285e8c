"""Image collections, and the simulated masks, sketches and degradations that training and evaluation share."""
