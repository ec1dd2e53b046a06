"""Annotates a raw corpus a chunk at a time, and reports what became of its pairs."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from wfstdec.annotation.folder import CorpusFolder, Request, require_usable
from wfstdec.annotation.overlap import seen_in_training
from wfstdec.annotation.parsers import NO_PARSER, default_parser, load_parser
from wfstdec.annotation.recipes import write_recipes
from wfstdec.annotation.records import Annotator, Records, TagColumn
from wfstdec.annotation.splits import Files, Pair, RawCorpus
from wfstdec.errors import WfstdecError
from wfstdec.text.files import read_lines, write_atomically
from wfstdec.text.languages import tag_of_code

CHUNK = 500
_SPLITS = "train", "dev", "test"
_FAULTS, _OVERLAP = "faults.tsv", "overlap.tsv"
_NO_PARSE = "no parse"


@dataclass(frozen=True)
class AnnotationOptions:
    """What the command line says."""

    source: Path
    target: Path
    out: Path
    languages: tuple[str, str] | None
    dev: Files | None
    test: Files | None
    dev_size: int
    test_size: int
    source_parser: str | None
    target_parser: str | None
    tokenised: bool
    tags: TagColumn
    max_words: int
    seed: int


def annotate_corpus(options: AnnotationOptions) -> list[str]:
    """Writes the folder, or goes on where a job stopped. Returns the lines of a summary."""
    languages = _languages(options)
    given = {"train": (options.source, options.target), "dev": options.dev, "test": options.test}
    files = {split: sides for split, sides in given.items() if sides}
    sizes = {"dev": options.dev_size, "test": options.test_size}
    corpus = RawCorpus(files, sizes, options.max_words, options.seed)
    request = Request(
        languages=languages,
        parsers=_parser_names(options, languages),
        tokenised=options.tokenised,
        tags=options.tags,
        max_words=options.max_words,
        sizes=sizes,
        seed=options.seed,
        checksums=corpus.checksums,
    )
    require_usable(options.out, request)
    annotators = [_annotator(name, request) for name in request.parsers]
    with CorpusFolder.opened(options.out, request) as folder:
        if folder.manifest.is_complete:
            return [_describe_finished(folder)]
        _annotate_rest(corpus, annotators, folder)
        write_recipes(folder.path, request)
        overlap = _report_overlap(folder.path, languages)
        folder.finish()
        return [*_describe_counts(folder.manifest.counts, folder.path), *overlap]


def _languages(options: AnnotationOptions) -> tuple[str, str]:
    """Returns how the files' names will end. By default that is how the inputs' names end."""
    if options.languages:
        source, target = options.languages
    else:
        source, target = (
            Path(path.name.lower().removesuffix(".gz")).suffix[1:]
            for path in (options.source, options.target)
        )
        # Many a three-letter ending, such as `src`, is the code of some rare language.
        if not all(len(ending) == 2 and tag_of_code(ending) for ending in (source, target)):
            raise WfstdecError("the files' names do not give their languages: add --languages")
    for language in source, target:
        if not re.fullmatch(r"[\w-]+", language):
            raise WfstdecError(f"--languages: {language!r} is not a code such as en or pt-BR")
    if source.lower() == target.lower():
        raise WfstdecError("the sides need different names: give them as --languages en en-simple")
    return source, target


def _parser_names(options: AnnotationOptions, languages: Sequence[str]) -> tuple[str, str]:
    if (options.target_parser or "").lower() == NO_PARSER:
        raise WfstdecError("the target needs a parser, and only the source can do without one")
    source, target = (tag_of_code(language) or language for language in languages)
    return (
        options.source_parser or default_parser(source),
        options.target_parser or default_parser(target),
    )


def _annotator(name: str, request: Request) -> Annotator | None:
    if name.lower() == NO_PARSER:
        return None
    return Annotator(load_parser(name), request.tags, request.tokenised)


def _annotate_rest(
    corpus: RawCorpus, annotators: Sequence[Annotator | None], folder: CorpusFolder
) -> None:
    done = folder.manifest.pairs_read
    pairs = itertools.islice(corpus.pairs(), done, None)
    with tqdm(total=corpus.size, initial=done, unit="pair", disable=None) as bar:
        while pairs_of_chunk := list(itertools.islice(pairs, CHUNK)):
            chunk = _Chunk(corpus, annotators, folder.manifest.request)
            chunk.add(pairs_of_chunk)
            folder.append(chunk.lines, len(pairs_of_chunk), chunk.counts)
            bar.update(len(pairs_of_chunk))
    if not folder.manifest.counts.get("train"):
        raise WfstdecError(f"every training pair was dropped: see {folder.path / _FAULTS}")


class _Chunk:
    """The lines that some pairs add to each file."""

    def __init__(
        self, corpus: RawCorpus, annotators: Sequence[Annotator | None], request: Request
    ) -> None:
        self._corpus = corpus
        self._annotators = annotators
        self._request = request
        self.lines: dict[str, list[str]] = defaultdict(list)
        self.counts = Counter[str]()

    def add(self, pairs: Sequence[Pair]) -> None:
        sources, targets = (self._annotate_side(pairs, side) for side in (0, 1))
        for pair, *outcomes in zip(pairs, sources, targets, strict=True):
            self._add_pair(pair, outcomes)

    def _annotate_side(self, pairs: Sequence[Pair], side: int) -> list[Records | str | None]:
        """Gives each pair's records, or its fault, or None if the side has no parser."""
        texts = [pair.sides[side] for pair in pairs]
        outcomes: list[Records | str | None] = list(map(self._corpus.fault, texts))
        annotator = self._annotators[side]
        if annotator is None:
            return outcomes
        rows = [row for row, fault in enumerate(outcomes) if fault is None]
        parses = annotator.annotate([texts[row] for row in rows])
        for row, parse in zip(rows, parses, strict=True):
            if isinstance(parse, str):
                outcomes[row] = f"{_NO_PARSE}: {parse}"
            elif pairs[row].split == "train" and parse.tok.count(" ") >= self._request.max_words:
                outcomes[row] = "too long"
            else:
                outcomes[row] = parse
        return outcomes

    def _add_pair(self, pair: Pair, outcomes: Sequence[Records | str | None]) -> None:
        faults = [(side, fault) for side, fault in enumerate(outcomes) if isinstance(fault, str)]
        if faults:
            side, fault = faults[0]
            # Dev and test keep every line, so that their scores compare with other people's.
            fate = "dropped" if pair.split == "train" else "kept unparsed"
            self.counts[f"{fate}: {fault.partition(':')[0]}"] += 1
            file = self._corpus.short_name(pair.files[side])
            self.lines[_FAULTS].append(f"{file}\t{pair.line}\t{fate}\t{fault}")
            if pair.split == "train":
                return
        self.counts[pair.split] += 1
        for side, language in enumerate(self._request.languages):
            name = f"{pair.split}.{language}"
            text, records, annotator = pair.sides[side], outcomes[side], self._annotators[side]
            self.lines[name].append(text)
            if annotator is None:
                continue
            if not isinstance(records, Records):
                records = annotator.unparsed(text)
            for ending, record in records._asdict().items():
                self.lines[f"{name}.{ending}"].append(record)


def _describe_finished(folder: CorpusFolder) -> str:
    """Nothing is written again, since the user may have edited the files."""
    lost = [name for name in folder.manifest.file_sizes if not (folder.path / name).is_file()]
    if lost:
        raise WfstdecError(
            f"{folder.path} was finished, and has since lost {', '.join(lost)}: "
            "choose another --out"
        )
    return f"{folder.path} is already finished, and is left as it is"


def _describe_counts(counts: Mapping[str, int], folder: Path) -> list[str]:
    sizes = ", ".join(f"{counts.get(split, 0):,} {split}" for split in _SPLITS)
    lines = [f"wrote {folder}: {sizes} pairs"]
    for key, count in counts.items():
        if key not in _SPLITS:
            fate, _, reason = key.partition(": ")
            lines.append(f"{count:,} {fate} ({reason}): see {folder / _FAULTS}")
    return lines if len(lines) > 1 else [*lines, "no pair was dropped"]


def _report_overlap(folder: Path, languages: Sequence[str]) -> list[str]:
    rows = []
    summary = []
    for split, language in itertools.product(_SPLITS[1:], languages):
        name = f"{split}.{language}"
        twins = seen_in_training(read_lines(folder / name), folder / f"train.{language}")
        rows += [f"{name}\t{line}\ttrain.{language}\t{twin}\n" for line, twin in twins.items()]
        if twins:
            summary.append(f"{len(twins):,} in {name}")
    write_atomically(folder / _OVERLAP, "".join(rows).encode())
    if not summary:
        return ["no dev or test line occurs in training"]
    return [f"lines that also occur in training: {', '.join(summary)}: see {folder / _OVERLAP}"]
