"""Lists the texts of an acyclic acceptor, if they are few."""

from collections.abc import Mapping

import numpy as np

from wfstdec.fsts.build.determinising import minimal
from wfstdec.fsts.io.arrays import ArcArrays

# Several strings of labels may print one text, as when they differ in silences.
_STRINGS_PER_TEXT = 8
# A larger FST is taken to have too many texts. A list of sentences may be as large as it is long.
_ARCS_PER_TEXT = 200


def listed_texts(arrays: ArcArrays, spellings: Mapping[int, bytes], most: int) -> list[str] | None:
    """None if there are over `most`. A grammar's output has many paths for each of them."""
    is_tree = len(arrays.arcs) < len(arrays.finals)
    if len(arrays.arcs) > most * _ARCS_PER_TEXT and not is_tree:
        return None
    finals = np.where(arrays.finals < np.inf, 0, np.inf)
    fst = arrays.changed(finals, cost=np.zeros(1)).fst()
    if not is_tree:
        fst = minimal(fst, most * _ARCS_PER_TEXT * 4)
    if fst is None:
        return None
    texts: set[bytes] = set()
    paths = fst.paths()
    for _ in range(most * _STRINGS_PER_TEXT + 1):
        if len(texts) > most:
            break
        if paths.done():
            # No output can have part of a character.
            decoded = {text: text.decode(errors="replace") for text in texts}
            return [text for spelled, text in decoded.items() if text.encode() == spelled]
        texts.add(b" ".join(b"".join(map(spellings.__getitem__, paths.olabels())).split()))
        paths.next()
    return None
