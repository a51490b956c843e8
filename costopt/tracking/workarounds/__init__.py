"""Where costopt reaches past a library's public interface, since nothing public does the job.

Each module says why. `tests/tracking/test_workarounds.py` fails when what it relies on changes, or is no longer needed.
"""
