"""The threads, processes and machines that work on a study."""
