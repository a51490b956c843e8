"""Sizes past which input is refused at once, instead of exhausting time or memory."""

MAX_CLASSES = 256
MAX_ACTIONS = 256
MAX_LEVELS = 50_000
MAX_COST = 1e100
MAX_COST_FILE_BYTES = 4 * 2**20
MAX_MODEL_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_BOOSTERS = 1_000
MAX_NESTING = 16
