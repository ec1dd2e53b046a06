"""The keys that many kinds of predictor share."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pynini
from pydantic import NonNegativeFloat, field_validator

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import any_byte
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.styles import STYLES, Restyling
from wfstdec.fsts.io.files import read_fst, standard
from wfstdec.text.settings import Settings


class MappedKeys(Settings):
    """The key `transducer` maps what a predictor writes to the output.

    Once checked, it is a set of styles such as `lowercase`, the path of an FST, or a `pynini.Fst`.
    """

    transducer: Any = None

    @field_validator("transducer", mode="before")
    @classmethod
    def _styles_or_fst(cls, value: object) -> object:
        if value is None or isinstance(value, pynini.Fst | Path):
            return value
        if isinstance(value, list | frozenset):
            names = list(value)
        else:
            names = re.findall(r"[^\s+,]+", str(value))
        styles = {str(name).lower().replace("tokenized", "tokenised") for name in names} - {"none"}
        if styles <= STYLES.keys():
            return frozenset(styles)
        path = path_of(str(value))
        if path.exists():
            return path
        raise ValueError(
            f"expected {', '.join(STYLES)}, {'+'.join(STYLES)}, none, or a file that exists, "
            f"not {value!r}"
        )

    @property
    def styles(self) -> frozenset[str]:
        return self.transducer if isinstance(self.transducer, frozenset) else frozenset()

    @cached_property
    def mapping(self) -> UserMapping | None:
        if isinstance(self.transducer, Path):
            return UserMapping(str(self.transducer), read_fst(self.transducer))
        if isinstance(self.transducer, pynini.Fst):
            return UserMapping("the transducer", standard(self.transducer.copy()))
        return None

    def text_mapping(self) -> pynini.Fst | None:
        """Returns the transducer over bytes, for a predictor that has no tokens.

        Its labels are as in `fsts.build.arcs`.
        """
        if self.mapping is None:
            if not self.styles:
                return None
            return Restyling(self.styles).after(any_byte().closure().optimize())
        if self.mapping.maps_tokens:
            raise WfstdecError(
                f"{self.mapping.name} must map text here: leave out its symbol tables"
            )
        return self.mapping.of_bytes


class Keys(MappedKeys):
    """The keys of every predictor that has tokens."""

    nonterminal_factor: NonNegativeFloat = 1.0
