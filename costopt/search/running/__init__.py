"""One call of `fit`: which trial goes next, and when to stop."""
