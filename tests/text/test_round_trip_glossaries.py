"""Random glossaries are written by the standard library's CSV and XML writers, and read back."""

import csv
import random
from xml.etree.ElementTree import Element, ElementTree, SubElement

import pytest

from wfstdec.text.glossaries import read_glossary
from wfstdec.text.glossaries.entries import Choice

WORDS = [
    *["a", "süß", "猫", "😀", ",", "a,b,c", ";", "a;b;c", '"', '"a"', "'", "#", "=x", "1", "1,5"],
    *["<b>", "&", "&amp;", "]]>", "|", "\\", "a\\|b", "English", "Source"],
]
# The elements for a concept, a language and a term, in versions 2 and 3.
TBX_ELEMENTS = [("termEntry", "langSet", "tig"), ("conceptEntry", "langSec", "termSec")]


def random_entries(rng):
    """Each entry is a source and its targets. No term is in a glossary twice."""
    phrases = {" ".join(rng.choices(WORDS, k=rng.randint(1, 2))) for _ in range(40)}
    terms = iter(rng.sample(sorted(phrases), len(phrases)))
    return [
        (next(terms), [next(terms) for _ in range(rng.randint(1, 3))])
        for _ in range(rng.randint(1, 5))
    ]


def alternatives(terms):
    return "|".join(term.replace("\\", "\\\\").replace("|", "\\|") for term in terms)


def write_table(entries, path, rng):
    with path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as stream:
        writer = csv.writer(
            stream,
            delimiter="\t" if path.suffix == ".tsv" else rng.choice(",;"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        writer.writerow(["Japanese", "English"])
        writer.writerows([source, alternatives(targets)] for source, targets in entries)


def write_tbx(entries, path, rng):
    concept_name, language_name, group_name = rng.choice(TBX_ELEMENTS)
    root = Element("tbx")
    body = SubElement(SubElement(root, "text"), "body")
    for source, targets in entries:
        concept = SubElement(body, concept_name)
        languages = [("ja", [source]), ("en", targets), ("de", ["Wort"])]
        for language, terms in rng.sample(languages, len(languages)):
            section = SubElement(concept, language_name, {"xml:lang": language})
            for term in terms:
                SubElement(SubElement(section, group_name), "term").text = term
    ElementTree(root).write(path, rng.choice(["utf-8", "utf-16", "ascii"]))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "tbx"])
def test_a_glossary_keeps_its_entries(suffix, tmp_path):
    path = tmp_path / f"glossary.{suffix}"
    write = write_tbx if suffix == "tbx" else write_table
    for seed in range(100):
        rng = random.Random(seed)
        entries = random_entries(rng)
        write(entries, path, rng)

        glossary = read_glossary(path, Choice(source_lang="ja", target_lang="en"))

        read = [(entry.source, list(entry.targets)) for entry in glossary.entries]
        assert read == entries, path.read_bytes()
