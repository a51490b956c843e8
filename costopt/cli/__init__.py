"""Files and flags in, text out."""
