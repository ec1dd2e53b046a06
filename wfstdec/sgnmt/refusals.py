"""Lists what of SGNMT runs here, what is ignored, and what to use instead of the rest."""

import re
from collections.abc import Mapping

from wfstdec.errors import WfstdecError
from wfstdec.sgnmt.flags import is_true, split_commas

PREDICTORS = ("fst", "nfst", "forced", "forcedlst", "bow", "wc", "ngramc", "kenlm", "bracket",
              "nmt", "hf")  # fmt: skip
WRAPPERS = ("altsrc", "weightnt", "fsttok", "idxmap", "maskvocab", "skipvocab", "parse",
            "word2char")  # fmt: skip
OUTPUTS = ("text", "nbest", "sfst", "ngram", "timecsv")

_MODEL = "the predictor nmt with --nmt_path, or hf with --hf_path"
_OWN_PREDICTOR = "a predictor of your own, as `wfstdec decode --predictors py:FILE:NAME`"
_LATTICE = "nfst, on a lattice that is expanded beforehand"
_BAG = "--decoder beam or dfs, with the predictor bow"
_SEGMENTED = "--preprocessing word, on text that is split into pieces beforehand"
_FIXED = "fixed --predictor_weights"

# What to use instead, by category and by a pattern that must match the whole name.
_REPLACEMENTS: dict[str, dict[str, str]] = {
    "predictor": {
        "(seg|edit|fert|sim)?t2t|fairseq|onmtpy|(lex)?nizza": _MODEL,
        "rtn|lrhiero": _LATTICE,
        "bowsearch": "bow",
        "unkc": "wc, with --wc_word 3",
        "length|extlength": "wc, or --min-length and --max-length in `wfstdec decode`",
        "osm": "fst, with an acceptor of the valid sequences",
        "forcedosm": "forced",
        "srilm|nplm|rnnlm": "kenlm",
    },
    "wrapper": {
        "unkvocab": "idxmap, which maps the ids above its last to UNK",
        "ngramize": "the predictor ngramc, on files from --outputs ngram",
        "rank|glue": _OWN_PREDICTOR,
    },
    "output": {"fst": "sfst, and nbest for each predictor's score"},
    "decoder": {
        "restarting|simplelendfs": "--decoder dfs",
        "syncbeam|syntaxbeam": "--decoder beam, with the wrapper parse or fsttok",
        "bucket|flip|bigramgreedy|bow": _BAG,
        "mbrbeam": "--decoder beam, with ngramc on files from --outputs ngram",
        "(fst|combi|len|sep|predlimit)beam": "--decoder beam",
    },
    "input_method": {"shell": "--input_method stdin"},
    "preprocessing": {"bpe(@@)?": _SEGMENTED},
    "combination_scheme": {"bayesian.*": "--combination_scheme sum"},
    "flag": {
        "(t2t|fairseq|nizza|lexnizza|onmtpy)_.*": _MODEL,
        r"rtn_.*|.*_rtns?(_weights|_epsilon)?|remove_epsilon_in_rtns|rules_path|grammar_.*"
        "|use_grammar_weights": _LATTICE,
        "unk_count_lambdas|src_test_raw|length_model_.*|use_length_point_probs|extlength_path": (
            "the predictor wc"
        ),
        "osm_.*": "the predictor fst",
        "bucket_.*|flip_strategy|bow_diversity_heuristic_factor": _BAG,
        "restarting_.*|simplelendfs_.*|low_decoder_memory|stochastic_decoder|decode_always_.*": (
            "--decoder dfs"
        ),
        "sync_symbol|mbrbeam_.*|pred_limits|decoder_diversity_factor": "--decoder beam",
        "interpolation_.*|moe_.*|bayesian_.*|per_sentence_predictor_weights": _FIXED,
        "apply_combination_scheme_to_partial_hypos": "--length-penalty in `wfstdec decode`",
        "bpe_codes": _SEGMENTED,
        "syntax_(path|bpe_path|root_id|norm_alpha|use_max|word_out|allow_early_eos"
        "|consume_out_of_class|consume_ooc|max_internal_len|tok_grammar|terminal_restrict"
        "|internal_only|eow_ids|terminal_ids)|parse_.*": (
            "the wrapper parse with --syntax_nonterminal_ids, or wellformed in `wfstdec decode`"
        ),
        "skipvocab_max_id": "--skipvocab_vocab '>ID'",
        "log_sum": "--log_sum log",
        "run_diagnostics": "`wfstdec --version`",
    },
}

# These tune logging, or an approximation that our searches do not make, or nothing at all.
_IGNORED = re.compile(
    r"verbosity|ignore_sanity_checks|gnmt_alpha|pred_src_vocab_size\d*|heuristics"
    "|heuristic_predictors|cache_heuristic_estimates|pure_heuristic_scores|collect_statistics"
    "|bow_heuristic_strategies|fsttok_max_pending_score|skipvocab_stop_size|max_word_len"
    "|heuristic_scores_file"
)
# These ask for something that is missing only when they are on.
_SWITCHES = re.compile(
    "per_sentence_predictor_weights|apply_combination_scheme_to_partial_hypos|parse_.*grammar"
    "|syntax_(consume_ooc|tok_grammar|internal_only)"
)
# The defaults of refused flags, at which they ask for nothing.
_DEFAULTS = {"interpolation_strategy": "fixed", "log_sum": "log", "t2t_unk_id": "3"}


def is_harmless(flag: str, value: str) -> bool:
    """Tells whether a flag that has no effect here may be ignored, at this value."""
    if _SWITCHES.fullmatch(flag):
        return not is_true(value)
    if _IGNORED.fullmatch(flag):
        return True
    base_flag = flag.rstrip("0123456789")
    return value in ("", _DEFAULTS.get(base_flag)) and bool(_replacement("flag", base_flag))


def refuse_flag(flag: str, shown: str) -> None:
    """Raises if SGNMT has this flag. `shown` is how the message names it."""
    if replacement := _replacement("flag", flag.rstrip("0123456789")):
        raise WfstdecError(f"{shown} is not supported: use {replacement}")


def refuse_unsupported_names(values: Mapping[str, str]) -> None:
    """Raises if the flags' values name a predictor, decoder or output that is not supported."""
    for entry in split_commas(values.get("predictors", "")):
        *wrappers, predictor = entry.split("_")
        _require("predictor", predictor, PREDICTORS)
        for wrapper in wrappers:
            _require("wrapper", wrapper, WRAPPERS)
    for flag in ("decoder", "input_method", "preprocessing", "combination_scheme"):
        if replacement := _replacement(flag, values.get(flag, "")):
            raise WfstdecError(f"--{flag} {values[flag]} is not supported: use {replacement}")
    for output in split_commas(values.get("outputs", "")):
        _require("output", output, OUTPUTS)


def _require(category: str, name: str, supported: tuple[str, ...]) -> None:
    if name in supported:
        return
    if replacement := _replacement(category, name):
        raise WfstdecError(f"the {category} {name} is not supported: use {replacement}")
    raise WfstdecError(f"unknown {category} {name!r}: there are {', '.join(supported)}")


def _replacement(category: str, name: str) -> str | None:
    for pattern, replacement in _REPLACEMENTS[category].items():
        if re.fullmatch(pattern, name):
            return replacement
    return None
