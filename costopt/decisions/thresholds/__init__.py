"""Finding the thresholds that cost least."""
