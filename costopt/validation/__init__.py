"""Which rows belong together, which may be learnt from, and what their held-out costs mean for new rows."""
