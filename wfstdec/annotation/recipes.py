"""Writes a recipe for each representation into an annotated corpus's folder."""

from pathlib import Path

import tomli_w

from wfstdec.annotation.folder import Request
from wfstdec.text.files import write_atomically

_BASE = "annotated/small"
_HEADING = "# Keys that are not here come from the base, which is a bundled recipe.\n"


def write_recipes(folder: Path, request: Request) -> None:
    """All learn their subwords from the same words, so the models share them."""
    source, target = request.languages
    for form in ("plain", "derivation", "pos", "tree"):
        target_side = {"representation": form}
        for split in ("train", "dev"):
            target_side[split] = f"{split}.{target}.ptb"
            if not request.tokenised:
                target_side[f"{split}_text"] = f"{split}.{target}"
        recipe = {
            "format_version": 1,
            "base": _BASE,
            "source": {"train": f"train.{source}", "dev": f"dev.{source}"},
            "target": target_side,
            "training": {"dev_tokenize": request.bleu_tokenizer},
        }
        write_atomically(folder / f"{form}.toml", (_HEADING + tomli_w.dumps(recipe)).encode())
