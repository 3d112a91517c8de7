"""A run or a cache may lie among the user's texts, and must never be read as one of them."""

import re
from pathlib import Path

_RUN = r"model\.safetensors|run\.json|(metrics|samples)\.jsonl|report\.html|checkpoints/.*"
_CACHE = r"vocab\.pkl|(data|records)\.npy"
_ORIGINAL_RUN = r"(config|chars_vocab)\.pkl|checkpoint|model\.ckpt-.*"

# These names are ours only in a folder that holds all the files of one of their signs.
_SIGNS = {
    _RUN: [[".charrnn-run.lock"], ["run.json", "checkpoints"], ["run.json", "model.safetensors"]],
    r"sweep\.json|report\.html": [["sweep.json", "report.html"]],
    _CACHE: [[".charrnn-stamp.json"], ["vocab.pkl", "data.npy"]],
    _ORIGINAL_RUN: [["config.pkl", "chars_vocab.pkl"]],
}


def is_own_file(path: Path) -> bool:
    path = path.absolute()
    folder = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    name = path.relative_to(folder).as_posix()
    return path.name.startswith((".charrnn-", "events.out.tfevents")) or any(
        all((folder / file).exists() for file in sign)
        for names, signs in _SIGNS.items()
        if re.fullmatch(names, name)
        for sign in signs
    )
