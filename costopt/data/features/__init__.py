"""From parsed columns to the matrix that a model reads."""
