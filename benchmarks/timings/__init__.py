"""The parts that parts.py runs, and the tools that measure them. Each part yields the lines that it prints."""
