"""The names and the limits that the writer and the reader of a model's file share."""

from collections.abc import Mapping

from costopt._base.ceilings import MAX_BOOSTERS, MAX_MANIFEST_BYTES, MAX_MODEL_BYTES

FORMAT = "costopt-model"
FORMAT_VERSION = 5

MANIFEST = "model.json"  # It describes the model, and names every other file with its checksum.
DERIVED = "derived.json"  # The steps that make derived columns.
DIGESTS = "training-rows.bin"  # Hashes by which the model knows its own training rows.
OBJECT_SUFFIX = ".skops"  # Of a file that holds a Python object.


def why_too_large(sizes: Mapping[str, int], n_boosters: int) -> str | None:
    """The limit that a model with files of these sizes passes, in words, or None if it passes none."""
    if sum(sizes.values()) > MAX_MODEL_BYTES:
        return f"its contents pass the limit of {MAX_MODEL_BYTES:,} bytes"
    if sizes.get(MANIFEST, 0) > MAX_MANIFEST_BYTES:
        return f"its {MANIFEST} passes the limit of {MAX_MANIFEST_BYTES:,} bytes"
    if n_boosters > MAX_BOOSTERS:
        return f"it passes the limit of {MAX_BOOSTERS:,} boosters"
    return None
