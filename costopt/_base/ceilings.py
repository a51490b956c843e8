"""Sizes past which input is refused at once, instead of exhausting time or memory."""

MAX_CLASSES = 256  # Each class gets its own trees, and more labels than this are a continuous target.
MAX_ACTIONS = 256  # By default there is one action for each class.
MAX_LEVELS = 50_000  # A column with more is an identifier.
MAX_COST = 1e100  # Squares and sums of it stay finite.
MAX_FORMULA_LENGTH = 2_000  # Half a page. A longer one could not be checked by eye.
MAX_FORMULA_DEPTH = 100  # Its tree is walked by recursion, and Python allows 1,000 calls.
MAX_COST_FILE_BYTES = 4 * 2**20  # Room for the largest matrix, at 64 bytes a cell.

# The next three are far above any real model, and stop a file that would fill the memory.
MAX_MODEL_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_BOOSTERS = 1_000

MAX_NESTING = 16  # Deeper than any file that costopt writes.
