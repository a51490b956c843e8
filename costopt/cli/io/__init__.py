"""From flags and files to tables, and from results to output."""
