"""Glossaries in the layouts and formats that people keep them in."""

import csv
import itertools
import random

import openpyxl
import pytest

from wfstdec import Decoder, WfstdecError
from wfstdec.text.glossaries import read_glossary
from wfstdec.text.glossaries.entries import Choice

JA_EN = {"source_lang": "ja", "target_lang": "en"}
PHYSICIAN = ("医者", ["physician"], [])


def entries(path, **keys):
    glossary = read_glossary(path, Choice(**keys))
    return [
        (entry.source, list(entry.targets), list(entry.forbidden)) for entry in glossary.entries
    ]


def saved(folder, rows, form="csv"):
    """Saves a table that is written with slashes between rows and commas between cells."""
    path = folder / f"glossary.{form}"
    cells = [row.split(",") for row in rows.split("/")]
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in cells:
            book.active.append([int(cell) if cell.isdecimal() else cell or None for cell in row])
        book.save(path)
    else:
        separator = "," if form == "csv" else "\t"
        path.write_text("\r\n".join(separator.join(row) for row in cells))
    return path


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ("医者,physician", {}),
        ("医者,physician,JA,EN", {}),
        ("本,novel,JA,EN/医者,physician,JA,EN", {}),
        ("医者,Arzt,JA,DE/医者,physician,JA,EN", {"target_lang": "en"}),
        (
            "Source,Target,Source language,Target language/医者,Arzt,ja,de/医者,physician,ja,en",
            JA_EN,
        ),
        ("No,Japanese,English/1,医者,physician", {}),
        ("No,ja,en/1,医者,physician", {}),
        ("ID,Japanese,English/T-1,医者,physician", {}),
        ("English,Japanese/physician,医者", {"source_lang": "ja"}),
        ("英語,日本語/physician,医者", {"target_lang": "English"}),
        ("ja,de,en/医者,Arzt,physician", JA_EN),
        ("ja,de,en/医者,Arzt,physician", {"columns": ("ja", "EN")}),
        ("ja_JP,en-GB,en-US/医者,GP,physician", {"source_lang": "ja", "target_lang": "en_US"}),
        ("Japanese term,Part of speech,English term/医者,noun,physician", {}),
        ("Japanese,English definition,English/医者,one who heals,physician", {}),
        ("Term (ja),Notes,Term (en)/医者,,physician", {}),
        ("Translation,Comment,Source term/physician,checked,医者", {}),
        ("Term,Domain,English/医者,medicine,physician", {}),
        ("Our glossary/Version,3/Source,Notes,Target/医者,,physician", {}),
        ("Wort,Art,Ziel/医者,noun,physician", {"columns": ("wort", "ziel")}),
        ("医者,noun,physician", {"columns": (1, 3)}),
        ("Japanese,English,Source/医者,physician,style guide", {}),
        ("Japanese,English,Source/医者,physician,style guide", JA_EN),
        ("Term,German,English/医者,Arzt,physician", JA_EN),
        ("Term,Japanese,English/Arzt,医者,physician", JA_EN),
        (
            "Japanese,English (United Kingdom),English (Canada)/医者,GP,physician",
            JA_EN | {"target_lang": "en-CA"},
        ),
        (
            "Chinese (Traditional),Chinese (Simplified),en/醫,医者,physician",
            JA_EN | {"source_lang": "zh-CN"},
        ),
        ("Japanese,English (definition),English/医者,one who heals,physician", {}),
        ("English (target),Japanese (source)/physician,医者", {}),
        ("Client:,Acme/English,Japanese/physician,医者", {"source_lang": "ja"}),
        ("Client:,Acme/en,ja/physician,医者", {"source_lang": "ja", "header": True}),
        ("Client:,Acme/Ziel,Wort/physician,医者", {"columns": ("wort", "ziel")}),
        ("Term ID,Japanese,English/7,医者,physician", {}),
        ("ID,JA,EN/T1,医者,physician", {}),
        ("Source ID,Source,Target/T1,医者,physician", {}),
    ],
)
def test_a_layout_is_read_with_no_warning(tmp_path, caplog, rows, keys, form):
    read = entries(saved(tmp_path, rows, form), **keys)
    assert read[-1] == PHYSICIAN
    assert {source for source, _, _ in read} <= {"本", "医者"}
    assert not caplog.records


@pytest.mark.parametrize(
    ("rows", "target", "message"),
    [
        ("ja,de,en/医者,Arzt,physician", "Arzt", "set the keys source_lang and target_lang"),
        ("医者,noun,physician", "noun", "set the key columns"),
        ("Term,German,English/医者,Arzt,physician", "Arzt", "set the key target_lang"),
        ("Japanese,English,English/医者,physician,GP", "physician", "several columns of en"),
        ("Source,Target,Status/医者,physician,iffy", "physician", "'iffy' in column 3"),
        ("Source,Target,Type/医者,physician,forbidden", "physician", "head the column Status"),
        ("7,医者,physician", "physician", "they are 2 and 3"),
        ("本,/医者,physician", "physician", "line 1 lacks a source or a target"),
    ],
)
def test_what_is_in_doubt_loads_with_a_warning(tmp_path, caplog, rows, target, message):
    assert entries(saved(tmp_path, rows)) == [("医者", [target], [])]
    assert message in caplog.text


@pytest.mark.parametrize(
    "rows", ["to,zu", "on,an/it,es", "on,an/from,to", "Polish,Politur", "German,Deutsch"]
)
def test_entries_that_look_like_languages_are_entries(tmp_path, rows):
    assert len(entries(saved(tmp_path, rows))) == len(rows.split("/"))


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ("ja,en/医者,physician", {"target_lang": "fr"}, "target_lang is fr: name one of ja, en"),
        ("ja,pt-BR,pt-PT/a,b,c", {"target_lang": "pt"}, "name one of pt-BR, pt-PT"),
        ("ja,en/医者,physician", {"columns": ("ja", "fr")}, "no column 'fr'"),
        ("ja,en/医者,physician", {"source_lang": "Elvish"}, "'Elvish' is not a language"),
        ("医者,Arzt,JA,DE/医者,physician,JA,EN", {}, "ja to de, ja to en: choose with the keys"),
        ("Term,German/医者,Arzt", {"target_lang": "fr"}, "name one of de"),
        ("ja,en", {}, "there are no entries"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(tmp_path, rows, keys, message):
    with pytest.raises(WfstdecError, match=message):
        entries(saved(tmp_path, rows), **keys)


@pytest.mark.parametrize(
    "rows",
    [
        "Source,Target,Status/医者,physician,approved/医者,doctor,Forbidden",
        "Source,Target,Forbidden/医者,physician,FALSE/医者,doctor,TRUE",
        "Source,Target,Forbidden/医者,physician,FALSCH/医者,doctor,WAHR",
        "Source,Target,Approval status/医者,physician,approved/医者,doctor,Not approved",
        "Japanese,English (forbidden),English/医者,doctor,physician",
        "Source,Target,Do not use/医者,physician,doctor",
        "ja,Status,en,Status/医者,deprecated,physician,preferred/医者,,doctor,deprecated",
    ],
)
def test_a_forbidden_term_is_banned_where_its_source_occurs(tmp_path, rows):
    decoder = Decoder(f"nbest,glossary:{saved(tmp_path, rows)}")
    texts = [("a doctor", 0), ("a physician or doctor", -1), ("a physician", -2)]
    results = decoder.decode(["医者です", "先生です"], nbest=[texts] * 2)
    assert [result.text for result in results] == ["a physician", "a doctor"]


def test_a_term_that_another_entry_needs_is_not_banned(tmp_path):
    rows = "Source,Target,Status/switch,Schalter,forbidden/desk,großer Schalter,approved"
    decoder = Decoder(f"forced,glossary:{saved(tmp_path, rows)}")
    results = decoder.decode(["switch desk", "switch"], forced=["großer Schalter"] * 2)
    assert [result.error is None for result in results] == [True, False]


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_columns_gives_the_entries_back(tmp_path, seed):
    rng = random.Random(seed)
    texts = ["a, b", 'say "x"', "c;d", "é", "語", "50 %", "=x"]
    pairs = [(f"s{n} {rng.choice(texts)}", rng.choice(texts)) for n in range(5)]
    rows = [["ID", "Japanese", "English", "Notes"]]
    rows += [[number, *pair, "x"] for number, pair in enumerate(pairs)]
    order = rng.choice(list(itertools.permutations(range(4))))
    with (tmp_path / "g.csv").open("w", encoding=rng.choice(["utf-8", "utf-8-sig"])) as stream:
        writer = csv.writer(stream, delimiter=rng.choice(",;\t"))
        writer.writerows([row[column] for column in order] for row in rows)
    expected = [(source, [target], []) for source, target in pairs]
    assert entries(tmp_path / "g.csv", **JA_EN) == expected


def test_a_workbook_of_several_sheets(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.create_sheet("Cars").append(["car", "Auto"])
    book.create_sheet("Health").append(["医者", "physician"])
    path = tmp_path / "g.xlsx"
    book.save(path)
    assert entries(path, sheet="health") == [PHYSICIAN]
    assert entries(path) == [("car", ["Auto"], [])]
    assert "set the key sheet" in caplog.text
    with pytest.raises(WfstdecError, match="no sheet 'x'"):
        entries(path, sheet="x")
    path.write_text("医者,physician")
    with pytest.raises(WfstdecError, match="not an xlsx workbook"):
        entries(path)


TERMBASES = {
    "2": """<martif type="TBX" xml:lang="ja"><text><body><termEntry>
        <langSet xml:lang="en"><ntig><termGrp><term>phys<hi>ici</hi>an</term></termGrp></ntig>
          <tig><term>doctor</term>
            <termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig></langSet>
        <langSet xml:lang="ja"><tig><term>医者</term></tig></langSet>
        </termEntry></body></text></martif>""",
    "3": """<tbx xml:lang="ja" style="dct" xmlns="urn:iso:std:iso:30042:ed-2" xmlns:min="m">
        <text><body><conceptEntry>
        <langSec xml:lang="ja"><termSec><term>医者</term></termSec></langSec>
        <langSec xml:lang="en"><termSec><term>physician</term></termSec><termSec><term>doctor</term>
          <min:administrativeStatus>supersededTerm-admn-sts</min:administrativeStatus></termSec>
        </langSec></conceptEntry></body></text></tbx>""",
    "min": """<TBX dialect="TBX-Min"><body><termEntry>
        <langSet xml:lang="ja"><tig><term>医者</term></tig></langSet>
        <langSet xml:lang="en"><tig><term>physician</term><termStatus>preferred</termStatus></tig>
          <tig><term>doctor</term><termStatus>notRecommended</termStatus></tig></langSet>
        </termEntry></body></TBX>""",
}


@pytest.mark.parametrize("version", TERMBASES)
def test_tbx(tmp_path, version):
    path = tmp_path / "g.tbx"
    path.write_text(TERMBASES[version])
    assert entries(path) == [("医者", ["physician"], ["doctor"])]
    assert entries(path, source_lang="en") == [
        ("physician", ["医者"], []),
        ("doctor", ["医者"], []),
    ]
    path.write_text(TERMBASES[version].replace("</term>", "", 1))
    with pytest.raises(WfstdecError, match=r"g\.tbx, line \d: not valid XML"):
        entries(path)


def test_a_termbase_in_a_language_has_its_regional_terms_for_source(tmp_path):
    termbase = TERMBASES["2"].replace('<langSet xml:lang="ja"', '<langSet xml:lang="ja-JP"')
    path = tmp_path / "g.tbx"
    path.write_text(termbase)
    assert entries(path) == [("医者", ["physician"], ["doctor"])]


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-16", "line 1: .* but UTF-16"), ("cp1252", "line 2: not valid")]
)
def test_no_encoding_is_guessed(tmp_path, encoding, message):
    path = tmp_path / "g.csv"
    path.write_text("a,b\nnozzle,Düse\n", encoding)
    with pytest.raises(WfstdecError, match=f"{message}.*save the file as UTF-8"):
        entries(path)


def test_a_job_ends_with_a_summary(run, tmp_path):
    path = saved(tmp_path, "English,Japanese/physician,医者/dog,犬")
    command = "decode", "--predictors", f"nmt:demo-plain,glossary:{path}"
    source = "彼は医者です。\n雨です。\n"
    result = run(*command, stdin=source)
    assert f"warning: {path}: 2 entries matched 0 of 2 line(s)" in result.stderr
    assert "'English' to 'Japanese'" in result.stderr
    result = run(*command, "--set", "glossary.source_lang=ja", stdin=source)
    assert result.stderr == f"{path}: 2 entries matched 1 of 2 line(s)\n"
    assert "physician" in result.stdout
