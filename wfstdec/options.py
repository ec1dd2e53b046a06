"""The options of a decoding job, as `Decoder`, the command line and config files give them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from wfstdec.errors import WfstdecError
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.settings import Settings, assign, read_toml

MAX_BEAM = 100_000
MAX_NODES = 100_000_000
MAX_MBR_CANDIDATES = 4096
_EXACT_SEARCHES = ("exact", "best-first")
_SAMPLING_OPTIONS = ("samples", "temperature", "top_p", "epsilon")

Dtype = Literal["float32", "bfloat16", "float16", "int8"]
Width = Annotated[int, Field(ge=1, le=MAX_BEAM)]
Length = Annotated[int, Field(ge=1, le=100_000)]


class Options(Settings):
    """The options of a `Decoder`. `docs/commands.md` explains each, as a flag."""

    external: str | None = None
    search: Literal["beam", "greedy", "exact", "best-first", "sample"] = "beam"
    select: Literal["score", "mbr"] = "score"
    combine: Literal["log", "probability"] = "log"
    samples: Width | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    temperature: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    epsilon: Annotated[float, Field(ge=0, lt=1)] = 0.0
    token_scores: bool = False
    alignment: bool = False
    beam: Width = 4
    inner_beam: Width = 4
    stop: Literal["transformers", "safe"] = "transformers"
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    max_nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 40_000
    nbest: Width = 1
    tree: bool = False
    lattice: bool = False
    min_length: Annotated[int, Field(ge=0, lt=100_000)] = 0
    max_length: Length | None = None
    max_nonterminals: Length = 64
    no_repeat_ngram: Annotated[int, Field(ge=0, le=1000)] = 0
    split_sentences: str | None = None
    max_source_length: PositiveInt = 1024
    device: str = "auto"
    dtype: Dtype = "float32"
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    batch_size: PositiveInt = 64

    @property
    def is_exact(self) -> bool:
        return self.search in _EXACT_SEARCHES

    @property
    def draws(self) -> int:
        return self.samples or self.nbest

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.search != "sample":
            for name in _SAMPLING_OPTIONS:
                if getattr(self, name) != Options.model_fields[name].default:
                    flag = name.replace("_", "-")
                    raise ValueError(f"--{flag} needs --search sample, not {self.search}")
        elif self.nbest > self.draws:
            raise ValueError(f"--nbest {self.nbest} needs at least as many --samples")
        return self

    @model_validator(mode="after")
    def _check_mbr(self) -> Self:
        if self.select != "mbr":
            return self
        candidates = {"beam": self.beam, "sample": self.draws}.get(self.search, 0)
        if candidates < 2:
            raise ValueError(
                "--select mbr needs a --beam, or --search sample with --samples, of 2 or more"
            )
        if candidates > MAX_MBR_CANDIDATES:
            raise ValueError(f"--select mbr compares at most {MAX_MBR_CANDIDATES:,} outputs")
        return self

    @model_validator(mode="after")
    def _check_lattice(self) -> Self:
        if self.lattice and (self.is_exact or self.search == "sample"):
            raise ValueError("a lattice shows what a beam explored: use --search beam")
        if self.lattice and self.split_sentences:
            raise ValueError("a lattice shows one search, and --split-sentences makes several")
        return self

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.max_length is not None and self.min_length >= self.max_length:
            raise ValueError(
                "min_length must be below max_length, which counts the end of sentence"
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_length_penalty(cls, values: Any) -> Any:
        if values.get("search") in _EXACT_SEARCHES:
            return {"length_penalty": 0.0, **values}
        return values

    @field_validator("split_sentences")
    @classmethod
    def _parse_language(cls, value: str | None) -> str | None:
        if not value:
            return value
        try:
            return base_language(language_tag(value))
        except WfstdecError as error:
            raise ValueError(str(error)) from None


class Job(Options):
    """A decoder's options, with the predictors and the files that a command line also names."""

    format_version: Literal[1] = 1
    predictors: list[str] = Field(default_factory=list)
    predictor_weights: list[float] | None = None
    set: dict[str, dict[str, Any]] = Field(default_factory=dict)
    input: Path | None = None
    input_format: Literal["text", "conllu", "ptb"] | None = None
    no_source: bool = False
    output: Path | None = None
    range: tuple[NonNegativeInt, NonNegativeInt | None] = (0, None)  # 0-based, without its end
    format: Literal["text", "nbest", "jsonl", "lattice"] | None = None

    @classmethod
    def load(
        cls, config: Path | None, given: Mapping[str, Any], assignments: Sequence[str]
    ) -> Self:
        """Reads a config file, and overrides it with the command line's values."""
        values: dict[str, Any] = {}
        if config:
            values = {key.replace("-", "_"): value for key, value in read_toml(config).items()}
            cls.checked(values, config)
        values |= given
        for assignment in assignments:
            if "." not in assignment.partition("=")[0]:
                raise WfstdecError(f"--set {assignment!r}: expected NAME.KEY=VALUE")
            assign(values.setdefault("set", {}), assignment)
        return cls.checked(values, "options")

    def options(self) -> dict[str, Any]:
        """Returns the keyword arguments of `Decoder`."""
        values = {key: getattr(self, key) for key in Options.model_fields}
        if self.format == "nbest" and "nbest" not in self.model_fields_set:
            values["nbest"] = {"greedy": 1, "sample": self.draws}.get(self.search, self.beam)
        values["lattice"] = self.format == "lattice"
        return values | {"weights": self.predictor_weights, "settings": self.set}

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self.no_source and self.input:
            raise ValueError("--no-source and --input exclude each other")
        return self

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if (self.token_scores or self.alignment) and self.format not in (None, "jsonl"):
            raise ValueError("--token-scores and --alignment need --format jsonl")
        return self

    @field_validator("lattice")
    @classmethod
    def _refuse_lattice_key(cls, value: bool) -> bool:
        if value:
            raise ValueError('write format = "lattice" instead')
        return value

    @field_validator("predictors", mode="before")
    @classmethod
    def _list_predictors(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("predictor_weights", mode="before")
    @classmethod
    def _split_weights(cls, value: object) -> object:
        return value.split(",") if isinstance(value, str) else value

    @field_validator("range", mode="before")
    @classmethod
    def _parse_range(cls, value: object) -> tuple[int, int | None]:
        first, colon, last = (part.strip() for part in str(value).partition(":"))
        if colon and (first + last).isdecimal():
            start = int(first) if first else 1
            end = int(last) if last else None
            if start >= 1 and (end is None or end >= start):
                return start - 1, end
        raise ValueError(f"expected A:B, line numbers with 1 <= A <= B, not {value!r}")
