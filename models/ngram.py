"""Loads an n-gram language model through KenLM."""

import re
import textwrap
from pathlib import Path
from typing import Any

from wfstdec.errors import WfstdecError


def load_kenlm(path: Path) -> Any:
    """Loads a `kenlm.Model` from an ARPA or binary file. Its scores are base-10 logarithms."""
    try:
        import kenlm
    except ImportError:
        raise WfstdecError(
            "needs the kenlm extra: run `pip install '.[kenlm]'` in a clone of wfstdec"
        ) from None
    if not path.is_file():
        raise WfstdecError(f"cannot read {path}: there is no such file")
    config = kenlm.Config()
    config.show_progress = False
    config.arpa_complain = kenlm.ARPALoadComplain.NONE
    try:
        return kenlm.Model(str(path), config)
    except (OSError, UnicodeDecodeError) as error:
        # KenLM's message starts with its own source file and the check that failed.
        said = re.split(r"threw \w+\.?|'\. ", str(error).removesuffix(")"))[-1]
        reason = textwrap.shorten(said, 200, placeholder="...")
        raise WfstdecError(f"{path} is no ARPA or KenLM model: {reason}") from None
