"""What an archive needs to know of TorchServe's built-in handlers."""

import json

from ....engine.errors import ArchiveError

BATCHABLE = ("image_classifier", "image_segmenter")
BUILT_IN = (*BATCHABLE, "object_detector")
LABELS_FILE = "index_to_name.json"

Labels = dict[str, str]  # by the class's index as a string


def parse_labels(data: bytes) -> Labels:
    """Takes each of the three forms that TorchServe does, and a plain list."""
    try:
        labels = json.loads(data)
        if isinstance(labels, dict):
            labels = labels.get("object_type_names", labels)
        pairs = labels.items() if isinstance(labels, dict) else enumerate(labels)
        return {str(key): str(each[-1] if isinstance(each, list) else each) for key, each in pairs}
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise ArchiveError(f"{LABELS_FILE} does not map indices to labels: {error}") from error
