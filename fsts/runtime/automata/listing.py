"""Lists the texts of an acyclic acceptor, if they are few."""

from collections.abc import Mapping

import numpy as np

from wfstdec.fsts.build.determinising import minimal_dfa
from wfstdec.fsts.io.arrays import ArcArrays

# Several strings of labels may print one text, as when they differ in silences.
_STRINGS_PER_TEXT = 8
# A larger FST is taken to have too many texts. A list of sentences may be as large as it is long.
_ARCS_PER_TEXT = 200


def listed_texts(
    arrays: ArcArrays, spellings: Mapping[int, bytes], max_texts: int
) -> list[str] | None:
    """Returns None if there are over `max_texts` texts."""
    is_tree = len(arrays.arcs) < len(arrays.finals)
    if len(arrays.arcs) > max_texts * _ARCS_PER_TEXT and not is_tree:
        return None
    finals = np.where(arrays.finals < np.inf, 0, np.inf)
    fst = arrays.changed(finals, cost=np.zeros(1)).fst()
    # A grammar's output may have many paths for each text, and determinising leaves one.
    if not is_tree:
        fst = minimal_dfa(fst, max_texts * _ARCS_PER_TEXT * 4)
    if fst is None:
        return None
    texts: set[bytes] = set()
    paths = fst.paths()
    for _ in range(max_texts * _STRINGS_PER_TEXT + 1):
        if len(texts) > max_texts:
            break
        if paths.done():
            # No output can have part of a character.
            return [text.decode() for text in texts if _is_utf8(text)]
        spelled = b"".join(spellings[label] for label in paths.olabels())
        texts.add(b" ".join(spelled.split()))
        paths.next()
    return None


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="replace").encode() == text
