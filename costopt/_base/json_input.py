"""JSON from a file that anyone may have written."""

import json
from typing import Any

from costopt._base.labels import listed
from costopt._base.limits import MAX_NESTING


def parse_json(content: bytes) -> Any:
    too_deep = ValueError(f"it is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        ]
        if not containers:
            return document
        level = [child for container in containers for child in container]
    raise too_deep


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError(f"an object repeats one of its keys: {listed(key for key, _ in pairs)}")
    return mapping
