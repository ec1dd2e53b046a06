"""The flags, inputs, outputs and errors of `wfstdec sgnmt`."""

import gzip
import subprocess
import sys
from pathlib import Path

import pynini
import pytest

from wfstdec.sgnmt import refusals
from wfstdec.sgnmt.flags import FLAGS

BASE = ["sgnmt", "--src_test", "src", "--predictors", "fst", "--use_fst_weights", "true"]
CHOICE = "0 1 2 2 0\n1 2 4 4 1\n1 2 5 5 2\n2 3 6 6 1\n2 3 7 7 3\n3 4 1 1 0\n4\n"
LOOP = "0 1 2 2 0\n1 1 4 4 1\n1 1 5 5 1.5\n1 2 1 1 9\n2\n"


def chain(*tokens):
    """Returns a lattice of one path, on which each arc costs 1."""
    labels = [2, *tokens, 1]
    arcs = (f"{state} {state + 1} {label} {label} 1\n" for state, label in enumerate(labels))
    return f"{''.join(arcs)}{len(tokens) + 2}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fst").mkdir()
    write({"src": "4 5\n4\n6 6\n", "fst/1.fst": CHOICE, "fst/2.fst": chain(8)})
    write({"fst/3.fst": chain(9, 300)})


@pytest.fixture
def printed(run):
    return lambda flags="", **keys: run(*BASE, *flags.split(), **keys).stdout.splitlines()


def write(files):
    for name, text in files.items():
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_ranges_keep_global_numbers(printed):
    assert printed() == ["4 6", "8", "9 300"]
    assert printed("--range 2") == ["8"]
    assert not printed("--range=2:3 --outputs nbest,ngram")
    assert Path("sgnmt-out.nbest").read_text().splitlines() == [
        "1 ||| 8 ||| fst= -2.000000 ||| -2.000000",
        "2 ||| 9 300 ||| fst= -3.000000 ||| -3.000000",
    ]
    assert sorted(path.name for path in Path("sgnmt-out.ngram").iterdir()) == ["2.txt", "3.txt"]


def test_other_inputs(printed):
    assert printed("--input_method stdin", stdin="4\n\n4\n") == ["4 6", "", "9 300"]
    assert printed("--input_method dummy --range 2:3") == ["8", "9 300"]
    write({"001.gz": gzip.compress(chain(7).encode())})
    assert printed("--range 1 --fst_path %03d.gz") == ["7"]


def test_config_files_override_the_command_line_and_each_other(printed):
    write({"a": "range: 1\nconfig_file: b\n", "b": "range: 2:3\nverbosity: debug\nwmap:\n"})
    write({"c": "predictors: [fst, wc]\nremove_eos: off\nparse_tok_grammar: false\n"})
    harmless = "--single_cpu_thread false --gnmt_alpha 0.6 --interpolation_strategy fixed"
    assert printed(f"--config_file a,c --range 1 {harmless}") == ["8 1", "9 300 1"]


@pytest.mark.parametrize("number", [2, 12])
def test_every_numbered_flag_of_sgnmt_is_taken_at_its_default(printed, number):
    empty_by_default = (
        "t2t_model t2t_problem t2t_hparams_set t2t_checkpoint_dir fairseq_path altsrc_test "
        "word2char_map fsttok_path src_idxmap trg_idxmap fst_path forcedlst_sparse_feat ngramc_path"
    )
    defaults = dict.fromkeys(empty_by_default.split(), "")
    defaults.update(pred_src_vocab_size=0, pred_trg_vocab_size=0, ngramc_order=0, t2t_unk_id=3)
    flags = " ".join(f"--{flag}{number}={value}" for flag, value in defaults.items())
    assert printed(f"--predictors fst,fst {flags}") == ["4 6", "8", "9 300"]


@pytest.mark.parametrize(
    "name",
    [
        "max_internal_len",
        "consume_ooc",
        "tok_grammar",
        "terminal_restrict",
        "internal_only",
        "eow_ids",
        "terminal_ids",
    ],
)
def test_a_flag_of_the_grammar_parsers_is_refused_with_its_replacement(refused, name):
    assert "not supported: use the wrapper parse" in refused(*BASE, f"--syntax_{name}", "1")


def test_crlf_a_bom_and_blank_rows_change_nothing(printed):
    files = {"lat": CHOICE, "map": "x 4\ny 5\nz 6\n", "grams": "5 6 : 3\n", "cfg": "wmap: map\n"}
    write({name: "\ufeff" + text.replace("\n", "\r\n\r\n") for name, text in files.items()})
    write({"src": "\ufeffx q\r\n"})
    flags = "--predictors fst,ngramc --fst_path lat --ngramc_path grams --config_file cfg"
    assert printed(f"{flags} --preprocessing word --postprocessing word") == ["y z"]


@pytest.mark.parametrize(
    ("style", "words", "text"),
    [
        ("word", "a b c", "a b c <UNK>"),
        ("char", "a _ c", "a c<UNK>"),
        ("bpe", "a b</w> c</w>", "ab c <UNK>"),
        ("bpe@@", "a@@ b c", "ab c <UNK>"),
    ],
)
def test_postprocessing(printed, style, words, text):
    write({"map": "".join(f"{word} {n}\n" for n, word in enumerate(words.split(), 4))})
    write({"src": "abc\n", "lat": chain(4, 5, 6, 7)})
    flags = f"--fst_path lat --wmap map --preprocessing char --postprocessing {style}"
    assert printed(flags) == [text]


def test_the_length_limit(run, printed):
    write({"lat": chain(4, 5, 6, 7), "src": "4\n"})
    cut = run(*BASE, "--fst_path", "lat")
    assert cut.stdout == "4 5 6\n"
    assert cut.stderr.startswith("warning: line 1: nothing ended within 3 tokens")
    assert printed("--fst_path lat --max_len_factor 4") == ["4 5 6 7"]
    assert printed("--fst_path lat --decoder dfs", status=3) == [""]
    for decoder in ("astar", "simpledfs"):
        assert printed(f"--fst_path lat --decoder {decoder}") == ["4 5 6 7"]


def test_lower_bounds_and_the_node_budget(run, printed):
    write({"bounds": "-2.0\n-1.5\n-inf\n", "lat": LOOP})
    found = printed("--decoder dfs --score_lower_bounds_file bounds", status=3)
    assert found == ["4 6", "", "9 300"]
    assert printed("--min_score -2.5", status=3) == ["4 6", "8", ""]
    stopped = run(*BASE, "--decoder=astar", "--max_node_expansions=1", "--range=1")
    assert stopped.stdout == "4 6\n"
    assert "not exact" in stopped.stderr


def test_recombination_frees_slots_in_the_beam(printed):
    # Both cheap starts reach one state, from which the way on is dear.
    arcs = ["0 1 2 2 0", "1 2 4 4 1", "1 2 5 5 1.1", "1 3 6 6 2", "2 4 1 1 9", "3 4 1 1 0", "4"]
    write({"lat": "\n".join(arcs)})
    flags = "--fst_path lat --range 1 --beam 2 --sub_beam 3"
    assert printed(flags) == ["4"]
    assert printed(f"{flags} --hypo_recombination true") == ["6"]


def test_sfst_and_ngram_outputs_feed_a_second_pass(printed):
    printed("--outputs sfst,ngram,nbest --output_path one.%s --early_stopping false")
    assert pynini.Fst.read("one.sfst/1.fst").num_states() == 5
    flags = "--outputs nbest --output_path two --early_stopping false"
    printed(f"--fst_path one.sfst/%d.fst --fst_skip_bos_weight false {flags}")
    assert Path("two").read_text() == Path("one.nbest").read_text()
    write({"bag": "6 4\n8\n300 9\n"})
    again = "--predictors bow,ngramc --trg_test bag --ngramc_path one.ngram/%d.txt"
    assert printed(again) == ["4 6", "8", "9 300"]


@pytest.mark.parametrize(
    ("lattice", "cause"),
    [
        (None, "cannot read fst/2.fst"),
        ("", "fst/2.fst: the FST is empty"),
        (b"\0\1\2", "fst/2.fst: neither"),
        ("0 1 2 2 0\n1 x\n", "fst/2.fst, line 2"),
        ("0 1 4 4 0\n1 2 1 1 0\n2\n", "fst/2.fst: no path starts with BOS"),
        ("0 1 2 2 0\n1 1 5 0 -1\n1 2 1 1 0\n2\n", "fst/2.fst: a cycle of epsilons"),
        (chain(1000000001), "fst/2.fst: the label 1000000001"),
        ("0 1 2 2 0\n1 2 4 4 0\n2\n", "no path"),
    ],
)
def test_a_bad_lattice_fails_its_line_alone(run, lattice, cause):
    Path("fst/2.fst").unlink()
    write({} if lattice is None else {"fst/2.fst": lattice})
    result = run(*BASE, status=3)
    assert result.stdout == "4 6\n\n9 300\n"
    (message,) = result.stderr.splitlines()
    assert message.startswith("line 2: ")
    assert cause in message


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("--predictors t2t --t2t_model x", "", "predictor t2t is not supported: use the predictor"),
        ("--predictors rank_fst", "", "the wrapper rank is not supported"),
        ("--predictors fts", "", "unknown predictor 'fts'"),
        ("--decoder syncbeam", "", "--decoder syncbeam is not supported: use --decoder beam"),
        ("--outputs text,fst", "", "the output fst is not supported: use sfst"),
        ("--combination_scheme bayesian", "", "bayesian is not supported"),
        ("--preprocessing bpe", "", "--preprocessing bpe is not supported"),
        ("--interpolation_strategy moe", "", "--interpolation_strategy is not supported"),
        ("--t2t_checkpoint_dir2 x", "", "--t2t_checkpoint_dir2 is not supported"),
        ("--t2t_unk_id2 5", "", "--t2t_unk_id2 is not supported"),
        ("--pred_trg_vocab_size2 -1", "", "pred_trg_vocab_size: Input should be greater"),
        ("--run_diagnostics", "", "--run_diagnostics is not supported"),
        ("--closed_vocabulary_normalization exact --predictors parse_fst", "", "with wrappers"),
        ("--range queue.txt", "", "a queue file is not supported"),
        ("--range 9", "", "--range starts at 9"),
        ("--beams 3", "", "unknown flag --beams: did you mean --beam?"),
        ("--lm_path2 x", "", "lm_path takes no number"),
        ("--beam many", "", "beam: Input should be a valid integer"),
        ("--early_stopping --beam 2", "", "--early_stopping needs a value"),
        ("--predictor_weights 1,2", "", "2 weight(s) for 1 predictor(s)"),
        ("--predictor_weights nan", "", "finite"),
        ("--predictors forced", "", "forced needs --trg_test"),
        ("--predictors nmt --nmt_path none", "", "no model at none"),
        ("--postprocessing word", "", "needs --trg_wmap"),
        ("--outputs text,nbest --output_path out", "", "needs %s"),
        ("--config_file bad", "beam: 2\nbeams: 3\n", "bad, line 2: unknown flag beams"),
        ("--config_file bad", "beam: 2\nnbest: x\n", "bad, line 2: nbest"),
        ("--config_file bad", "beam: 2\nnbest: [\n", "not valid YAML"),
        ("--config_file bad", "beam: {a: 1}\n", "bad, line 1: expected `flag: value`"),
        ("--config_file bad", "config_file: bad\n", "bad includes itself"),
        ("--wmap bad", "a 4\nb\n", "bad, line 2: expected a word and its id"),
        ("--predictors ngramc --ngramc_path bad", "\n4 : x\n", "bad, line 2: expected a number"),
        ("--predictors forcedlst --trg_test bad", "4 5\n", "bad, line 1: expected `sentence"),
        ("--predictors idxmap_fst --trg_idxmap bad", "1 4\n", "bad, line 1: EOS"),
        ("--predictors word2char_fst --word2char_map bad", "4\n", "bad, line 1"),
        ("--predictors fsttok_fst --fsttok_path bad", "0 0 4 4 0\n0\n", "bad: no path reads EOS"),
        ("--outputs text --output_path src", "", "src is also an input"),
        ("--outputs text --output_path bad --config_file bad", "", "bad is also an input"),
        ("--outputs sfst --output_path fst", "", ".fst is also an input"),
        ("--outputs ngram --output_path bad", "", "it is a file"),
    ],
)
def test_refusals(refused, flags, text, message):
    write({"bad": text})
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in refused(*BASE, *flags.split())
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_help_lists_the_flags_without_torch():
    code = (
        "import sys; from wfstdec.cli import main\n"
        "main(['sgnmt', '--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--fst_path=fst/%d.fst" in result.stdout


def test_the_manual_names_all_that_runs():
    page = (Path(__file__).parents[2] / "docs" / "sgnmt.md").read_text()
    names = [*refusals.PREDICTORS, *refusals.WRAPPERS, *refusals.OUTPUTS, *FLAGS]
    assert not [name for name in names if f"`{name}`" not in page]
