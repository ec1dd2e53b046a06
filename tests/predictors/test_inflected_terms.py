"""Terms in their other forms and spellings, in the source and in the output."""

import random
import re
import unicodedata

import pynini
import pytest

from wfstdec import Decoder, WfstdecError, fsts
from wfstdec.fsts.runtime.automata.inflected import InflectedTerm
from wfstdec.fsts.runtime.phrase_tables import Forms


def nfd(text):
    return unicodedata.normalize("NFD", text)


def inflected(source_lang, target_lang):
    return {"match": "inflected", "source_lang": source_lang, "target_lang": target_lang}


def matches(entry, source, **keys):
    """An entry that matches asks for a term that the forced output lacks, so the line fails."""
    decoder = Decoder("forced,glossary", settings={"glossary": keys})
    (result,) = decoder.decode([source], forced=["nothing"], glossary=[{entry: "wanted"}])
    return result.error is not None


def holds(term, text, **keys):
    decoder = Decoder("forced,terms", settings={"terms": keys})
    return decoder.decode(None, forced=[text], terms=[[term]])[0].error is None


@pytest.mark.parametrize(
    ("language", "entry", "source", "expected"),
    [
        ("en", "bucket", "Empty both buckets.", True),
        ("en", "policy", "Policies apply.", True),
        ("en", "child node", "Two children nodes.", True),
        ("en", "webhook", "Add webhooks.", True),
        ("en", "API", "Two APIs.", True),
        ("en", "Space", "Two spaces.", False),
        ("en", "new", "The newt.", False),
        ("de", "grünes Haus", "Ein grünes Haus.", True),
        ("de", "Haus", "In den Häusern.", True),
        ("en", "VM", "Two VMs.", True),
        ("en", "saved search", "Save search results.", False),
        ("de", "virtuelle Maschine", "Der Name der virtuellen Maschine", True),
        ("fr", "machine virtuelle", "Les machines virtuelles", True),
        ("ru", "виртуальная машина", "Имя виртуальной машины", True),
        ("ru", "книга", "Нет книги.", True),
        ("ja", "医者", "彼は医者です。", True),
        ("ko", "영수증", "영수증을 보내 주세요.", True),
        ("ko", "사용자", "사용자들에게 보냈다.", True),
        ("ko", "저장하다", "파일을 저장했습니다.", True),
        ("ko", "영수", "영수증을 보내 주세요.", False),
    ],
)
@pytest.mark.slow
def test_an_entry_matches_its_forms(language, entry, source, expected):
    assert matches(entry, source, **inflected(language, "en")) == expected


@pytest.mark.parametrize(
    ("language", "term", "held", "not_held"),
    [
        ("de", "Abonnement", "Status des Abonnements", "Status des Abos"),
        ("de", "Testplan", "Der Testplantyp", "Der Testplanx"),
        ("de", "Testplan", "Die Testpläne", "Der Test Plan"),
        ("de", "Gruppe", "Die Benutzergruppen", "Die Xgruppe"),
        ("de", "Daten", "Die Stammdatenpflege", "Das Datum"),
        ("de", "teilen", "Es wird geteilt.", "Es ist steil."),
        ("de", "technischer Benutzer", "des technischen Benutzers", "des Benutzers"),
        ("fr", "téléverser", "Téléversez la photo.", "Versez la photo."),
        ("ru", "виртуальная машина", "Создайте виртуальную машину", "Создайте машину"),
        ("en", "plan", "Plans change.", "The planet"),
        ("tr", "iptal", "İptal et", "İp"),
        ("ko", "영수증", "영수증을 주세요", "가영수증"),
    ],
)
@pytest.mark.slow
def test_a_term_is_held_in_its_forms(language, term, held, not_held):
    keys = {"match": "inflected", "target_lang": language}
    assert holds(term, held, **keys)
    assert not holds(term, not_held, **keys)
    assert not holds(term, held)


@pytest.mark.parametrize("seed", range(30))
def test_the_table_of_forms_agrees_with_a_regular_expression(seed):
    rng = random.Random(seed)

    def random_phrases(count):
        words = ("".join(rng.choices("aé", k=rng.randint(1, 4))) for _ in range(count))
        return frozenset(rng.choice([word, word, f"{word} a"]) for word in words)

    proposed = random_phrases(2)
    forms = Forms(
        proposed,
        proposed | random_phrases(1),
        random_phrases(seed % 2),
        random_phrases(2),
        random_phrases(1),
        random_phrases(1),
    )
    frames = [r"\b(%s)\b"] * 2 + [r"\b(%s)", r"\w{3}(%s)\b", r"\b(%s)\w{3}", r"\w{3}(%s)\w{3}"]
    parts = [frame % "|".join(words) for frame, words in zip(frames, forms, strict=True) if words]
    term = InflectedTerm(forms)
    for _ in range(400):
        text = " ".join("".join(rng.choices("aaééñ ,", k=rng.randrange(12))).split())
        assert (term.score(text) == 0) == bool(re.search("|".join(parts), text)), (forms, text)


def test_a_model_chooses_the_form():
    source = ["私は犬が好きです。"]
    exact, free = Decoder("nmt:demo-plain").decode(source * 2, terms=[["dog"], None])
    decoder = Decoder("nmt:demo-plain,glossary", settings={"glossary": inflected("ja", "en")})
    dog, cat = decoder.decode(source * 2, glossary=[{"犬": "dog"}, {"犬": "cat"}])
    assert dog.text == free.text != exact.text
    assert re.search(r"\bcats?\b", cat.text)
    allowed = decoder.constraint_fst(source[0], glossary={"犬": "dog"})
    assert pynini.compose("two dogs", allowed).num_states()
    assert not pynini.compose("two dogmas", allowed).num_states()


def test_a_morphology_of_ones_own(tmp_path):
    plural = fsts.pattern("[a-z]+") + pynini.cross("", "mey")
    path = tmp_path / "plural.fst"
    plural.write(str(path))
    keys = {"match": "inflected", "source_morphology": plural, "target_morphology": str(path)}
    assert matches("duj", "two dujmey", **keys)
    assert not matches("duj", "two dujpu", **keys)
    del keys["source_morphology"]
    assert holds("duj", "two dujmey", **keys)
    assert not holds("duj", "two dujs", **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (inflected("en", "yo"), "no morphology for the language 'yo'"),
        ({"match": "inflected", "target_lang": "en"}, "needs the key source_lang"),
        ({"compounds": True}, "need match=inflected"),
    ],
)
def test_what_cannot_inflect_is_refused(keys, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder("forced,glossary", settings={"glossary": keys})


EQUIVALENT = [
    ("théâtre", nfd("théâtre")),
    ("l'eau", "l’eau"),
    ("5 km", "5\u00a0km"),
    ("e-mail", "e‑mail"),
]


@pytest.mark.parametrize(("first", "second"), [*EQUIVALENT, *(pair[::-1] for pair in EQUIVALENT)])
def test_equivalent_spellings_match_on_both_sides(first, second):
    assert matches(first, f"a {second} b")
    assert holds(first, f"a {second} b")
    assert Decoder("forced").decode(None, forced=[second], ban=[[first]])[0].error


@pytest.mark.parametrize(
    ("entry", "source", "expected"),
    [
        ("iptal", "İptal et", True),
        ("ışık", "IŞIK", True),
        ("sık", "sik", False),
        ("straße", "STRASSE", True),
        ("maße", "Masse", False),
        ("バス", "ﾊﾞｽです", True),
        ("ハ", nfd("バスです"), False),
        ("ก", "กิน", False),
        ("C", "in C# or C++", False),
        ("C#", "in C#.", True),
        ("Ctrl", "Ctrl+C", True),
        ("user", 'Hello {user}, %(user)s <a href="/user">', False),
        ("user", "A <b>user</b>", True),
        ("other", "{n, plural, one {# file} other {# files}}", False),
        ("file", "{n, plural, one {# file} other {# files}}", True),
        ("{0} files", "Copy {0} files", True),
        ("printer", "prin\u00adter", True),
    ],
)
def test_what_a_source_holds(entry, source, expected):
    assert matches(entry, source) == expected
