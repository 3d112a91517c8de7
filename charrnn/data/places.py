"""Where we keep what can be made again: prepared corpora and downloads."""

import hashlib
import os
from pathlib import Path

import platformdirs


def user_cache_folder(kind: str, key: str) -> Path:
    root = os.environ.get("CHARRNN_CACHE_DIR") or platformdirs.user_cache_dir("charrnn", False)
    return Path(root, kind, hashlib.sha256(os.fsencode(key)).hexdigest()[:16])
