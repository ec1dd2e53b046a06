"""The n-best lists of Moses, Marian and their kin: `id ||| text ||| features ||| score`.

Marian may put an alignment and word scores before the features, and Moses more after the score.
"""

import re
import string
from collections import defaultdict
from pathlib import Path

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.parsing import line_error
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.spreadsheets import read_sheet, title_hint

# A name ends with `=` or `:`, and its first value may follow with no space.
_NAMED = re.compile(r"(.+)[=:]([^=:]*)")
# Moses puts the source span after each phrase, and with -tt more after a comma.
_PHRASE_MARKER = re.compile(r"(?<!\S)\|\d+-\d+(?:,[^|]*)?\|(?!\S)")
_ALIGNMENT = re.compile(r"(?:\d+-\d+(?:\s+|$))*|[\d.e\s-]*,[\d.e,\s-]*")
_WORD_SCORES = "WordScores="


def read_nbest(path: Path, feature: str | None) -> dict[int, list[tuple[str, float]]]:
    """Each id's texts, with their scores or with the sums of one feature."""
    lists = defaultdict(list)
    for number, line in enumerate(read_sheet(path, "line"), 1):
        if not line.strip():
            continue
        try:
            # Only ASCII white space parts words, so a text may end in a no-break space.
            identifier, text, *rest = (f.strip(string.whitespace) for f in line.split("|||"))
            identifier = identifier.strip()
            score = _total_score(rest) if feature is None else _feature_sum(rest, feature)
            if not (identifier.isdecimal() and abs(score) < LARGEST_SCORE):
                raise ValueError(line)
            lists[int(identifier)].append((_text(text), score))
        except ValueError:
            reason = "expected `id ||| text ||| features ||| score`" + title_hint(number)
            raise line_error(path, number, reason) from None
        except KeyError:
            raise line_error(path, number, f"there is no feature {feature}") from None
    if not lists:
        raise WfstdecError(f"{path}: there are no entries")
    return dict(lists)


def _text(field: str) -> str:
    markers = list(_PHRASE_MARKER.finditer(field))
    # Where Moses marks its phrases, it marks the last one too.
    if markers and markers[-1].end() == len(field):
        field = _PHRASE_MARKER.sub("", field)
    return field.replace("&#124;" * 3, "|||")


def _total_score(fields: list[str]) -> float:
    fields = [field for field in fields if not field.startswith(_WORD_SCORES)]
    if len(fields) > 2 and _ALIGNMENT.fullmatch(fields[0]) and _NAMED.search(fields[1]):
        del fields[0]
    # Some tools leave out the features, or the score too.
    if not fields:
        return 0.0
    return float(fields[1] if len(fields) > 1 else fields[0])


def _feature_sum(fields: list[str], wanted: str) -> float:
    values = []
    for field in fields:
        name = None
        for value in field.split():
            if named := _NAMED.fullmatch(value):
                name, value = named.groups()
            if name == wanted and value:
                values.append(float(value))
    if not values:
        raise KeyError(wanted)
    return sum(values)
