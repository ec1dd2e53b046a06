"""SGNMT's flags that have an effect here, with its defaults."""

import re
from collections import Counter
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from wfstdec.options import MAX_BEAM, Width
from wfstdec.text.settings import Settings

# The flags that may be numbered, by the predictor or wrapper that uses them.
_NUMBERED_BY_PREDICTOR = {
    "fst": ["fst_path"],
    "nfst": ["fst_path"],
    "forcedlst": ["forcedlst_sparse_feat"],
    "ngramc": ["ngramc_path", "ngramc_order"],
    "nmt": ["nmt_path", "pred_trg_vocab_size"],
    "hf": ["hf_path", "hf_prefix", "hf_prompt", "hf_source_lang", "hf_target_lang",
           "pred_trg_vocab_size"],
    "idxmap": ["src_idxmap", "trg_idxmap"],
    "altsrc": ["altsrc_test"],
    "fsttok": ["fsttok_path"],
    "word2char": ["word2char_map"],
}  # fmt: skip
NUMBERED = {flag for flags in _NUMBERED_BY_PREDICTOR.values() for flag in flags}
MAX_ID = 2**21 - 1  # a row of scores has a column for every id
_INPUT_FLAG = re.compile(r".*(map|_test|(?<!output)_path|_ids|bounds_file)")


class ReservedIds(NamedTuple):
    bos: int
    eos: int
    unk: int


def is_true(value: object) -> bool:
    return str(value).lower() in ("yes", "true", "t", "1")


def split_commas(value: str) -> list[str]:
    return [part.strip() for part in value.split(",") if part.strip()]


def _weights(value: str) -> list[str]:
    """SGNMT takes a weight for each wrapper, as in `0.1_0.3`, and uses only the last."""
    return [part.rpartition("_")[2] for part in split_commas(value)]


def _range(value: str) -> tuple[int, int] | None:
    """Turns the 1-based, inclusive `A:B` or `A` into the bounds of a slice."""
    if not value:
        return None
    if match := re.fullmatch(r"\s*(\d+)(?::(\d+))?\s*", value):
        first = int(match[1])
        last = int(match[2]) if match[2] else first
        if 1 <= first <= last:
            return first - 1, last
    raise ValueError(
        f"expected A or A:B with 1 <= A <= B, not {value!r} "
        "(a queue file is not supported: give each job its own A:B)"
    )


Switch = Annotated[bool, BeforeValidator(is_true)]
Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Ids = Annotated[tuple[Annotated[int, Field(le=MAX_ID)], ...], BeforeValidator(split_commas)]
Postprocessing = Literal["id", "word", "char", "bpe", "bpe@@"]
Normalisation = Literal["none", "exact", "reduced", "rescale_unk", "non_zero"]


class Flags(Settings):
    """`docs/sgnmt.md` explains the flags. An empty path means that no file is given."""

    config_file: Names = ()
    src_test: str = ""
    input_method: Literal["file", "stdin", "dummy"] = "file"
    range: Annotated[tuple[int, int] | None, BeforeValidator(_range)] = None
    indexing_scheme: Literal["t2t", "fairseq"] = "t2t"
    wmap: str = ""
    src_wmap: str = ""
    trg_wmap: str = ""
    preprocessing: Literal["id", "word", "char"] = "id"
    postprocessing: Postprocessing = "id"
    n_cpu_threads: Annotated[int, Field(le=1024)] = -1
    single_cpu_thread: Switch = False

    outputs: Names = ()
    output_path: str = "sgnmt-out.%s"
    nbest: NonNegativeInt = 0
    remove_eos: Switch = True
    min_score: Annotated[float, Field(allow_inf_nan=True)] = float("-inf")
    min_ngram_order: PositiveInt = 1
    max_ngram_order: PositiveInt = 4

    decoder: Literal["greedy", "beam", "multisegbeam", "dfs", "simpledfs", "astar"] = "beam"
    beam: Annotated[int, Field(ge=0, le=MAX_BEAM)] = 4
    sub_beam: NonNegativeInt = 0
    inner_beam: Width | None = None
    hypo_recombination: Switch = False
    early_stopping: Switch = True
    allow_unk_in_output: Switch = True
    max_len_factor: Annotated[int, Field(ge=0, le=10**6)] = 2
    max_node_expansions: int = 0
    score_lower_bounds_file: str = ""
    multiseg_tokenizations: Names = ()

    predictors: Names = ()
    predictor_weights: Annotated[tuple[float, ...], BeforeValidator(_weights)] = ()
    combination_scheme: Literal["sum", "length_norm"] = "sum"
    closed_vocabulary_normalization: Normalisation = "none"

    fst_path: str = "fst/%d.fst"
    use_fst_weights: Switch = False
    normalize_fst_weights: Switch = False
    fst_to_log: Switch = True
    fst_skip_bos_weight: Switch = True
    trg_test: str = ""
    forced_spurious: Ids = ()
    use_nbest_weights: Switch = False
    forcedlst_sparse_feat: str = ""
    forcedlst_match_unk: Switch = False
    bow_accept_subsets: Switch = False
    bow_accept_duplicates: Switch = False
    lm_path: str = ""
    wc_word: int = -1
    negative_wc: Switch = True
    wc_nonterminal_penalty: Switch = False
    ngramc_path: str = "ngramc/%d.txt"
    ngramc_order: int = 0
    ngramc_discount_factor: float = -1.0
    nmt_path: str = ""
    hf_path: str = ""
    hf_prefix: str | None = None
    hf_prompt: str | None = None
    hf_source_lang: str | None = None
    hf_target_lang: str | None = None
    pred_trg_vocab_size: Annotated[int, Field(ge=1, le=MAX_ID)] = 30000

    syntax_min_terminal_id: int = 0
    syntax_max_terminal_id: int = 30003
    syntax_terminal_list: Ids = ()
    syntax_nonterminal_ids: str = ""
    syntax_pop_id: Ids = ()
    syntax_max_depth: NonNegativeInt = 30
    syntax_nonterminal_factor: NonNegativeFloat = 1.0
    syntax_internal_beam: Width = 1
    src_idxmap: str = ""
    trg_idxmap: str = ""
    altsrc_test: str = ""
    fsttok_path: str = ""
    fst_unk_id: int = 999999998
    maskvocab_vocab: str = ""
    skipvocab_vocab: str = ""
    word2char_map: str = ""

    # This is no flag. It holds the value of `fst_path2` under the key ("fst_path", 2).
    numbered: dict[tuple[str, int], object] = Field(default_factory=dict)

    @property
    def reserved(self) -> ReservedIds:
        if self.indexing_scheme == "t2t":
            return ReservedIds(bos=2, eos=1, unk=3)
        return ReservedIds(bos=0, eos=2, unk=3)

    def for_next_use(self, predictor: str, uses: Counter[str]) -> Self:
        """Returns the flags as one more predictor or wrapper sees them, and updates `uses`.

        For the second lattice, for example, `fst_path` has the value of `fst_path2`.
        """
        overrides = {}
        for flag in _NUMBERED_BY_PREDICTOR.get(predictor, []):
            uses[flag] += 1
            if value := self.numbered.get((flag, uses[flag])):
                overrides[flag] = value
        return self.model_copy(update=overrides)

    def input_paths(self) -> list[str]:
        """Returns every file that a flag names for reading. A path may hold `%d`."""
        values = list(self)
        values += [(flag, value) for (flag, _), value in self.numbered.items()]
        paths = [str(value) for flag, value in values if value and _INPUT_FLAG.fullmatch(flag)]
        word_maps = [split_tokenisation(entry)[1] for entry in self.multiseg_tokenizations]
        return [*paths, *word_maps, *self.config_file]


FLAGS = Flags.model_fields.keys() - {"numbered"}


def split_tokenisation(entry: str) -> tuple[str, str, int]:
    """Splits an entry such as `mixed:5000:FILE` into its style, its path and its bound on ids."""
    style, colon, path = entry.partition(":")
    if not colon or style not in ("word", "eow", "mixed"):
        style = "word"
        path = entry
    bounded = re.fullmatch(r"(\d{1,18}):(.+)", path)
    if bounded and style != "eow":
        return style, bounded[2], int(bounded[1])
    return style, path, MAX_ID + 1


def describe_flags() -> list[str]:
    """Returns each flag with its default, for `--help`."""
    return [
        f"--{flag}" if value in ("", (), None) else f"--{flag}={str(value).lower()}"
        for flag, value in Flags()
        if flag in FLAGS
    ]
