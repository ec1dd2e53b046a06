"""Every parser gives a result or a named error for damaged input.

The slow test goes on to use what was read. The quick one runs the readers alone, with caps on time
and memory. Set `WFSTDEC_FUZZ_ROUNDS=20` for a longer run, and `WFSTDEC_FUZZ_SEED=1` for another.
"""

import faulthandler
import os
import random
import re
import resource
import struct
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pynini
import pytest
import pywrapfst

from wfstdec import Decoder, WfstdecError, fsts, read_sentences
from wfstdec.commands.convert import convert_file, tree_text
from wfstdec.commands.fst import FstFile, build_file
from wfstdec.core.specs import assign_names, parse_specs, path_of
from wfstdec.fsts.build.backoff import read_backoff_fst
from wfstdec.fsts.io.nbest_lists import read_nbest
from wfstdec.models.folder import ModelConfig, TranslationModel
from wfstdec.models.networks.syntax.features import Features
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.recipe import BUNDLED_RECIPES, Recipe
from wfstdec.options import Job
from wfstdec.sgnmt.arguments import read_arguments
from wfstdec.sgnmt.job import run_job
from wfstdec.syntax.trees import parse_tree
from wfstdec.text.glossaries import read_glossary
from wfstdec.text.glossaries.entries import Choice
from wfstdec.text.subwords import Subwords

ROUNDS = int(os.environ.get("WFSTDEC_FUZZ_ROUNDS", 1))
SEED = os.environ.get("WFSTDEC_FUZZ_SEED", "0")
FILE = Path("input")
# The caps for one reader. The memory is on top of what the imports have mapped.
MAX_CPU_SECONDS = 20 * ROUNDS
MAX_EXTRA_BYTES = 2**30

ODD = [
    *"\0\t\n\r \"'\\|,;:=#()[]{}<>*+?^$.-~%&!→▁é猫😀²٣\x85\xa0\u2028\ufeff",
    *("0", "-1", "2147483648", "9" * 25, "9" * 5000, "1e39", "-1e39", "1e-46", "nan", "inf"),
    *("-inf", "[" * 2000, "(" * 2000, "<eps>", "<s>", "</R>", "|||", "\\u0000", "null", "[]", "{}"),
]
ODD_NUMBERS = [
    *(struct.pack("i", n) for n in (0, 1, -1, -2, 255, 2**31 - 1, -(2**31))),
    *(struct.pack("f", x) for x in (-1.0, 3e38, -3e38, *map(float, ("nan", "inf", "-inf")))),
]
TREE = parse_tree("(S (NP-SBJ (DT the) (NN -LRB-)) (VP (VBD won) (X (FOO é))) (. .))")
NAMED = "0 1 a 0.5\n1 2 cat\n1 2 dög 1\n2 0 <eps> 2\n2 1.5\n"
MAPPING = "0 1 a b 0.5\n1 1 <eps> c 1\n1 2 cat <eps> 0\n2 0 <eps> <eps> 1\n2\n"
LATTICE = "0 1 2 2 0\n1 2 4 4 1\n1 2 5 0 2\n2 3 6 6 1\n3 4 1 1 0\n4\n"
CONLLU = """ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC
#text=al,é
1-2 al _ _ _ _ _ _ _ _
1 a a ADP _ _ 4 case _ _
2 el el DET _ A=b 4 det _ _
2.1 b b X _ _ _ _ 1:conj _
3 "," "," PUNCT _ _ 4 punct _ SpaceAfter=No
4 é é NOUN _ _ 0 root _ _

1 a _ _ _ _ 0 root _ _
""".replace(" ", "\t")
KALDI = "utt1 \n0 1 red 1.5,20.25,3_4\n0 1 é 2,10,\n1 0.5,0,\n\n"
SLF = r"""VERSION=1.0
base=10 lmscale=2 wdpenalty=-1 start=0
N=3 L=2
I=0 W=!NULL
I=1 W='em
I=2
J=0 S=0 E=1 a=-2.5 l=-1
J=1 S=1 E=2 W="s\303\274" r=-1
"""
PLF = r"""((('a',0.25,1),("\xc3\xa9\u732b",0.5,2),),(('*EPS*',p=1,1),),)"""
ARPA = r"""\data\
ngram 1=3
ngram 2=2
ngram 3=1

\1-grams:
-99 <s> -0.5
-0.7 </s>
-0.3 é -0.25

\2-grams:
-0.1 <s> é 0.5
-0.2 é </s>

\3-grams:
-0.1 é é </s>

\end\
"""
TBX = """<?xml version="1.0" encoding="UTF-8"?><martif xml:lang="en"><termEntry>
<langSet xml:lang="en"><tig><term>cat</term></tig></langSet><langSet xml:lang="de-AT"><tig>
<term>é &amp;</term><termNote type="status">deprecated</termNote></tig></langSet>
</termEntry></martif>"""
MODEL = """{"format_version": 1, "model": {"kind": "transformer", "width": 4, "heads": 2,
"encoder_layers": 1, "decoder_layers": 1, "feed_forward": 4}, "source": {"lowercase": true},
"representation": "derivation", "tags": ["NN"], "phrases": ["S"]}"""


def damaged_text(text, rng):
    parts = re.findall(r"\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(parts) + 1)
        copy_start = rng.randrange(len(parts) + 1)
        copied = parts[copy_start : copy_start + rng.choice([1, 1, 6])]
        replacement = rng.choice([[], copied, [rng.choice(ODD)]])
        end = start + rng.choice([0, 1, 1, 4])
        parts[start:end] = replacement
    return "".join(parts).encode()


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        new = rng.choice([rng.randbytes(1), bytes([rng.randrange(4)]), rng.choice(ODD_NUMBERS)])
        offset = rng.randrange(len(data))
        data[offset : offset + len(new)] = new
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def binary(fst_type, arc_type="standard"):
    fst = pynini.arcmap(fsts.table([("a cat", "é", 1), ("a", "b")]).plus, map_type="to_log")
    fst = pynini.arcmap(fst, map_type="to_std" if arc_type == "standard" else f"to_{arc_type}")
    return pywrapfst.convert(fst, fst_type).write_to_string()


def with_symbols():
    FILE.write_text(NAMED)
    return fsts.read_fst(FILE).write_to_string()


def archive(far_type):
    writer = pywrapfst.FarWriter.create(str(FILE), "standard", far_type)
    writer["1"] = pynini.accep("a")
    del writer
    return FILE.read_bytes()


def decode(spec, **keys):
    settings = {spec.partition(":")[0]: keys}
    specs = [spec] if spec.startswith(("fst", "rewrite", "nbest", "regex")) else [spec, "regex:.*"]
    return Decoder(specs, settings=settings, max_length=8, beam=2).decode(["a cat <b>"])


def use_fst():
    tools = FstFile(FILE, None, None, None)
    list(tools.described())
    tools.draw("dot", Path("drawn"))
    tools.apply(["a cat"], 3, None, Path("applied"))
    decode("fst:input")
    decode("rewrite:input")


def table():
    unused = dict.fromkeys(("inner", "outer", "words", "header", "pattern"))
    build_file(Path("built"), table=FILE, sequences=False, within_text=False, **unused)


def text():
    return FILE.read_bytes().decode()


def annotated(form):
    """A sentence that is read without an error must serve any model."""
    syntax = Syntax(encoder="tree-gru")
    if form == "conllu":
        syntax = Syntax(encoder="gcn", neighbourhood="concatenated")
    for sentence in read_sentences(FILE, form):
        if sentence.error:
            assert re.match(r"input, line \d+: ", sentence.error)
        else:
            rows = Features(syntax, {"deprel": ["obj"]}).of(sentence, [2] * len(sentence.words))
            assert len(rows) == 2 * len(sentence.words) + 1


def specs():
    return assign_names(parse_specs(text(), ["nmt", "regex", "wc"]))


def model():
    FILE.replace("model/config.json")
    return TranslationModel.load(Path("model"))


def saved_model():
    subwords = Subwords.learn(["a cat"], 20, normalise=False)
    TranslationModel(ModelConfig.model_validate_json(MODEL), subwords, subwords).save(Path("model"))
    return MODEL


def sgnmt(flags):
    Path("source").write_text("4 5\n")
    Path("lattice").write_text(LATTICE)
    usual = "--src_test source --predictors fst --fst_path lattice --use_fst_weights true"
    return run_job(read_arguments(f"{usual} {flags}".split()))


def converting(form):
    return tree_text(TREE, form) + "\n", partial(convert_file, form, "tree", FILE, Path("out")), 300


# Each value is a valid input or its factory, a function that reads `FILE`, and the trials a round.
PARSERS = {
    **{form: converting(form) for form in ("ptb", "tree", "rules", "derivation")},
    "pos": ("DT a NN é\n", partial(convert_file, "pos", "plain", FILE, Path("out")), 50),
    "conllu": (CONLLU, partial(annotated, "conllu"), 300),
    "annotated trees": (f"{TREE}\n( (S (NN a)\n (NN b)))\n", partial(annotated, "ptb"), 150),
    "vector": (partial(binary, "vector"), use_fst, 30),
    "const": (partial(binary, "const"), use_fst, 30),
    "log64": (partial(binary, "const", "log64"), use_fst, 15),
    "stored symbols": (with_symbols, use_fst, 30),
    "sttable": (partial(archive, "sttable"), use_fst, 30),
    "stlist": (partial(archive, "stlist"), use_fst, 30),
    "acceptor": (NAMED, use_fst, 20),
    "transducer": (MAPPING, use_fst, 20),
    "symbols": ('<eps>\t0\n","\t1\ndög\t7\n', partial(fsts.read_symbols, FILE), 150),
    "pattern": (r"(?i)^(a|[^b-dé]{1,2})+\b(?:\d?|.)$", lambda: decode(f"regex:{text()}"), 15),
    "placeholders": (r"(?a)<(b|[^c-e]{1,2})+>", lambda: decode(f"copy:{text()}"), 20),
    "terms": ('a|b\\|\t"c, d"\n', partial(decode, "terms:input"), 15),
    "ban": ('a|b\n"c, d"\n', partial(decode, "ban:input"), 15),
    "glossary": ('Title\nen;de\ncat;"b|c"\na;é\n', partial(decode, "glossary:input"), 20),
    "table": ('from,to,cost\n"a,",b,1.5\nc,,2\n', table, 100),
    "n-best": ("0 ||| a b ||| f= 1 2 ||| -1.5\n0 ||| é\n", partial(decode, "nbest:input"), 30),
    "features": ("0 ||| a ||| f= 1 2 g: 3\n", partial(decode, "nbest:input", feature="f"), 30),
    "n-grams": ("a b : 1.5\n<s> é\t-2\n", partial(decode, "ngramc:input"), 15),
    "specs": (r"big=nmt:a/b, regex:\d{1,3},wc,wc", specs, 250),
    "paths": ("input", lambda: decode(f"ban:{text()[:200]}"), 30),
    "tilde": ("~/a", lambda: path_of(text()), 30),
    "set": ('nmt.prompt=["a", 1.5, {b = 2}]', lambda: Job.load(None, {}, [text()]), 150),
    "config": (
        'predictors = ["wc"]\npredictor_weights = "1"\nbeam = 4\nrange = "1:2"\ninput = "a"\n'
        'search = "exact"\n[set.wc]\nkey = 1\n',
        lambda: Job.load(FILE, {}, ["wc.other=2"]).options(),
        200,
    ),
    "recipe": (
        (BUNDLED_RECIPES / "enja/demo-plain.toml").read_text(),
        partial(Recipe.load, FILE),
        100,
    ),
    "heir": ('base = "enja/tree"\n[model]\nkind = "rnn"\n', partial(Recipe.load, FILE), 50),
    "model": (saved_model, model, 50),
    "ini": (
        "predictors: [fst, wc]\nbeam: 2\nrange: 1:1\nfst_path: lattice\npredictor_weights: 1,2\n",
        partial(sgnmt, "--config_file input"),
        30,
    ),
    "command line": (
        "--predictors fst,idxmap_wc --predictor_weights=1,2 --range 1:1 --beam 2 --fst_path2 a "
        "--src_test a --decoder beam --outputs text,nbest --syntax_terminal_list 4,5",
        lambda: read_arguments(text().split(" ")),
        100,
    ),
    "word map": ("a 4\n, 6\n", partial(sgnmt, "--wmap input --postprocessing word"), 15),
    "id lattice": (LATTICE, partial(sgnmt, "--fst_path input"), 30),
    "id n-best": (
        "0 ||| 4 6 ||| f= 1 ||| -1.5\n",
        partial(sgnmt, "--predictors forcedlst --use_nbest_weights true --trg_test input"),
        30,
    ),
    "id n-grams": (
        "4 6 : 1.5\n",
        partial(sgnmt, "--predictors fst,ngramc --ngramc_path input"),
        20,
    ),
}


def glossary(suffix):
    return read_glossary(FILE.replace(FILE.with_suffix(suffix)), Choice())


def lattice():
    return fsts.info(fsts.read_fst(FILE))


READERS = {
    "OpenFst acceptor": (NAMED, lattice, 200),
    "OpenFst transducer": (MAPPING, lattice, 200),
    "compact Kaldi": (KALDI, lattice, 300),
    "Kaldi": ("7 \n0 1 17 red 1.5,20\n1 2 0 <eps>\n2 0,1\n\n", lattice, 300),
    "SLF": (SLF, lattice, 400),
    "PLF": (PLF, lattice, 400),
    "ARPA": (ARPA, partial(read_backoff_fst, FILE), 400),
    "n-best": ("0 ||| é |0-1| ||| 0-0 ||| f= 1 ||| -1.5\n", partial(read_nbest, FILE, None), 200),
    "features": ("0 ||| a ||| f= 1 2 g: 3\n", partial(read_nbest, FILE, "f"), 200),
    "trees": (f"{TREE}\n( (S (NN a)\n (NN b)))\n", partial(annotated, "ptb"), 200),
    "pattern": (r"(?x)(a|[^b-d\p{Lu}]{1,2})+ (?i:é)?$ # c", lambda: fsts.pattern(text()), 100),
    "CSV": ('Title\nen;de;Status\ncat;"b|c";\na;é;banned\n', partial(glossary, ".csv"), 200),
    "TSV": ('cat\tb|c\\|\ten\tde\n"a, ""b"""\té\ten\tde\n', partial(glossary, ".tsv"), 200),
    "TBX": (TBX, partial(glossary, ".tbx"), 300),
}


def count_refusals(name, valid, read, trials):
    """Reads the valid input, and then damaged copies. Any error but ours is raised."""
    valid = valid() if callable(valid) else valid
    is_text = isinstance(valid, str)
    damaged = damaged_text if is_text else damaged_bytes
    rng = random.Random(f"{SEED} {name}")
    FILE.write_bytes(valid.encode() if is_text else valid)
    read()
    refusals = 0
    for _ in range(trials * ROUNDS):
        content = damaged(valid, rng)
        FILE.write_bytes(content)
        try:
            read()
        except WfstdecError:
            refusals += 1
        except Exception as error:
            error.add_note(f"for the input {content[:2000]!r}")
            raise
    return refusals


def set_soft_limit(kind, limit):
    resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def fuzz_readers_under_caps():
    """Runs in a process of its own, which the kernel ends if a reader passes the cap on time."""
    mapped_pages = int(Path("/proc/self/statm").read_text().split()[0])
    set_soft_limit(resource.RLIMIT_AS, mapped_pages * resource.getpagesize() + MAX_EXTRA_BYTES)
    set_soft_limit(resource.RLIMIT_CORE, 0)
    for name, (valid, read, trials) in READERS.items():
        print(name, flush=True)
        set_soft_limit(resource.RLIMIT_CPU, int(time.process_time()) + MAX_CPU_SECONDS)
        refusals = count_refusals(name, valid, read, trials)
        assert refusals < trials * ROUNDS, "no damaged input got through the reader"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_the_readers_stay_within_caps_on_time_and_memory(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", __file__],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    report = f"{process.stdout}{process.stderr[-4000:]}\nThe last input is in {tmp_path}."
    assert process.returncode == 0, report
    assert process.stdout.splitlines() == list(READERS)


@pytest.fixture
def watchdog():
    """Only this can stop a loop in OpenFst. The input is then still in `tmp_path`."""
    faulthandler.dump_traceback_later(300 * ROUNDS, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_gives_a_result_or_a_named_error(name, tmp_path, monkeypatch, watchdog):
    monkeypatch.chdir(tmp_path)
    count_refusals(name, *PARSERS[name])


if __name__ == "__main__":
    fuzz_readers_under_caps()
