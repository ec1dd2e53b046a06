"""What the trainer makes of its corpus."""

import pytest
import toy

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.text.files import read_lines
from wfstdec.text.subwords import Subwords

BRIEF = {"updates": 2}


@pytest.fixture
def data(tmp_path):
    return toy.write_corpus(tmp_path / "data", train=100, dev=5, test=0)


def replace_lines(path, changes):
    lines = enumerate(read_lines(path), 1)
    toy.write_lines(path, [changes.get(number, line) for number, line in lines])


def test_unusable_pairs_are_skipped_and_counted(data, tmp_path, capsys):
    long_tree = f"(ROOT (NP {'(NN cat) ' * 40}))"
    replace_lines(data / "train.ptb", {3: "(())", 5: "", 8: "(ROOT (NP (NN cat)", 9: long_tree})
    replace_lines(data / "train.src", {20: "猫 " * 40, 21: " "})
    replace_lines(data / "dev.ptb", {2: "(ROOT (UH cat))", 4: "(())"})
    limit = {"max_tokens": 30}

    out = toy.train(data, tmp_path / "m", "derivation", source=limit, target=limit, training=BRIEF)

    (start,) = toy.logged(out, "start")
    assert start["skipped"] == {"failed_parse": 3, "too_long": 2, "empty": 1}
    assert start["dev_skipped"] == {"failed_parse": 1, "unknown_label": 1}
    assert (start["pairs"], start["dev_pairs"]) == (94, 3)
    assert "3 failed parse (first at line 3)" in capsys.readouterr().err


def test_gzip_crlf_and_byte_order_marks_change_nothing(data, tmp_path):
    clean = toy.train(data, tmp_path / "clean", "pos", training=BRIEF)
    for path in list(data.iterdir()):
        lines = [f"{line}\r" for line in read_lines(path)]
        if lines:
            toy.write_lines(data / f"{path.name}.gz", [f"\ufeff{lines[0]}", *lines[1:]])
        path.unlink()

    messy = toy.train(
        data,
        tmp_path / "messy",
        "pos",
        source={"train": "train.src.gz", "dev": "dev.src.gz"},
        target={"train": "train.ptb.gz", "dev": "dev.ptb.gz", "subword_text": "train.tgt.gz"},
        training=BRIEF,
    )

    assert toy.model_files(messy) == toy.model_files(clean)
    assert toy.logged(messy, "checkpoint") == toy.logged(clean, "checkpoint")


def test_only_a_line_feed_ends_a_line(data, tmp_path):
    replace_lines(data / "train.tgt", {1: "the\u2028cat\x85", 2: "a\rdog\x0c", 3: "a\x00dog ▁"})
    out = toy.train(data, tmp_path / "m", training=BRIEF)
    assert toy.logged(out, "start")[0]["pairs"] == 100


def test_the_subword_size_is_an_upper_limit(data):
    text = list(read_lines(data / "train.tgt"))
    assert len(Subwords.learn(text, 35, normalise=False).vocabulary) == 35
    roomy = Subwords.learn(text, 30000, normalise=False)
    assert len(roomy.vocabulary) < 1000
    assert len(roomy.encode(text[0])) == len(text[0].split())


def test_recipes_share_subwords(data, tmp_path):
    plain = toy.train(data, tmp_path / "plain", target={"subwords": 40}, training=BRIEF)
    replace_lines(data / "train.ptb", dict.fromkeys(range(1, 30), "(())"))
    same_text = toy.train(data, tmp_path / "tree", "tree", target={"subwords": 40}, training=BRIEF)
    borrowed = {"subword_model": str(plain / "target.model"), "subword_text": "absent"}
    same_file = toy.train(data, tmp_path / "pos", "pos", target=borrowed, training=BRIEF)

    assert len({toy.model_files(m)["target.model"] for m in (plain, same_text, same_file)}) == 1


def test_the_model_preprocesses_its_source_as_in_training(data, tmp_path):
    replace_lines(data / "train.src", {1: "Tom Cat"})
    source = {"lowercase": True, "remove_spaces": True}
    model = TranslationModel.load(toy.train(data, tmp_path / "m", source=source, training=BRIEF))

    assert model.encode_annotated("TOM 猫 が").ids == model.encode_annotated("tom猫が").ids
    assert model.source.vocabulary.unk not in model.encode_annotated("TOM 猫 が").ids


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.src", b"a\nb\n", r"unequal .*train\.src has 2, .*train\.ptb has 100; trees must"),
        ("dev.ptb", b"", r"unequal .*dev\.src has 5, .*dev\.ptb has 0"),
        ("train.src", b"a\nb\n\xff\n", r"train\.src, line 3: not valid UTF-8"),
        ("train.src", b"\n" * 100, r"train\.src: source\.subwords: .*no text"),
        ("train.tgt", b"", r"train\.tgt is empty"),
        ("train.ptb", b"the cat\n" * 100, r"train\.ptb holds no bracketed tree"),
        ("dev.ptb", b"(())\n" * 5, r"dev\.ptb have no usable pair: .*5 failed parse .*line 1"),
    ],
)
def test_a_bad_corpus_is_refused_before_anything_is_written(data, tmp_path, name, content, message):
    (data / name).write_bytes(content)
    with pytest.raises(WfstdecError, match=message):
        toy.train(data, tmp_path / "m", "derivation")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"train": "absent"}, r"cannot read .*absent"),
        ({"train": "false.gz"}, r"cannot read .*false\.gz: Not a gzipped file"),
        ({"subwords": 5}, r"source\.subwords: cannot learn 5 subwords: .* need \d+$"),
        ({"subword_model": "false.gz"}, r"false\.gz is not a SentencePiece model"),
        ({"subword_model": "test.src"}, r"test\.src is not a SentencePiece model"),
    ],
)
def test_bad_source_settings_are_refused(data, tmp_path, source, message):
    (data / "false.gz").write_text("plain text\n")
    with pytest.raises(WfstdecError, match=message):
        toy.train(data, tmp_path / "m", source=source)


def test_a_recipe_finds_its_files_gzipped_or_not(data, tmp_path):
    clean = toy.train(data, tmp_path / "clean", "plain", training=BRIEF)
    toy.write_lines(data / "train.tgt.gz", list(read_lines(data / "train.tgt")))
    (data / "train.tgt").unlink()

    named = {"train": "train.src.gz"}
    other = toy.train(data, tmp_path / "other", "plain", source=named, training=BRIEF)

    assert (other / "model.safetensors").read_bytes() == (clean / "model.safetensors").read_bytes()
