"""Finds the tags, placeholders and ICU messages of a source.

In a message such as `{n, plural, one {a file} other {# files}}`, the branches are text to
translate. The three pieces of syntax around them are placeholders, and each branch is a *scope*,
out of which its own placeholders may not move.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

MARKUP = re.compile(
    r"""
      </?(?:[A-Za-z][^<>]*|\d+/?)>                  # <b>, </b>, <a href="x">, <br/>, <1>
    | \{\{[^{}]*\}\} | [$%]?\{[^{}]*\}              # {{name}}, {0}, ${name}
    | %%
    | (?!(?<=\d)%[^\W\d]{2})                        # In "50%discount" it is a percentage.
      %(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?[sdifux@]   # %s, %1$d, %(name)s, %.2f
    | %(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?[cegoprEGX](?!\w)         # These may start a word.
    """,
    re.VERBOSE,
)
TAG = re.compile(r"<(/?)([^\s/>]+)[^<>]*(?<!/)>")
WHOLE_LINE = 0

_SELECTOR = r"\s*(?:=\d+(?:\.\d+)?|[\w-]+)\s*\{"
_OPENING = re.compile(
    rf"\{{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?{_SELECTOR}"
)
_BETWEEN_BRANCHES = re.compile(rf"\}}{_SELECTOR}")
_CLOSING = re.compile(r"\}\s*\}")
# In a message, apostrophes make the syntax between them text.
_QUOTED = re.compile(r"'[{}#][{}#]*'")


class Placeholder(NamedTuple):
    text: str
    # A branch's scope is numbered by the offset at which the branch starts.
    scope: int = WHOLE_LINE
    # The rest describe a piece of a message's syntax.
    next_scope: int | None = None
    ends_branch: bool = False
    starts_branch: bool = False
    has_text_after: bool = False


@dataclass
class _OpenMessage:
    outer_scope: int
    # This is the index, among the placeholders, of the syntax that began the current branch.
    branch_start: int


def find_markup(text: str) -> tuple[list[Placeholder], str]:
    """Returns the placeholders in their order, and all the other text."""
    placeholders: list[Placeholder] = []
    other_text = []
    has_plural = any(match[1] != "select" for match in _OPENING.finditer(text))
    messages: list[_OpenMessage] = []  # The innermost is last.
    scope = WHOLE_LINE
    offset = 0
    while offset < len(text):
        if match := _OPENING.match(text, offset):
            messages.append(_OpenMessage(scope, len(placeholders)))
            placeholder = Placeholder(match[0], scope, match.end(), starts_branch=True)
        elif messages and (match := _BETWEEN_BRANCHES.match(text, offset)):
            messages[-1].branch_start = len(placeholders)
            placeholder = Placeholder(
                match[0], scope, match.end(), ends_branch=True, starts_branch=True
            )
        elif messages and (match := _CLOSING.match(text, offset)):
            placeholder = Placeholder(match[0], scope, messages.pop().outer_scope, ends_branch=True)
        elif match := _match_simple_markup(text, offset, in_message=bool(messages)):
            placeholder = Placeholder(match[0], scope)
        elif has_plural and text[offset] == "#":
            placeholder = Placeholder("#", scope)
        else:
            other_text.append(text[offset])
            if messages and text[offset].isalnum():
                index = messages[-1].branch_start
                placeholders[index] = placeholders[index]._replace(has_text_after=True)
            offset += 1
            continue
        placeholders.append(placeholder)
        offset += len(placeholder.text)
        if placeholder.next_scope is not None:
            scope = placeholder.next_scope
    if messages:
        # A message that never closes is read as ordinary text.
        return [Placeholder(markup) for markup in MARKUP.findall(text)], MARKUP.sub("", text)
    return placeholders, "".join(other_text)


def _match_simple_markup(text: str, offset: int, in_message: bool) -> re.Match[str] | None:
    quoted = _QUOTED.match(text, offset) if in_message else None
    return quoted or MARKUP.match(text, offset)


def markup_spans(text: str) -> list[range]:
    """Returns the range of characters that each placeholder covers."""
    spans: list[range] = []
    if any(opening in text for opening in "<{%"):
        for placeholder in find_markup(text)[0]:
            start = text.find(placeholder.text, spans[-1].stop if spans else 0)
            spans.append(range(start, start + len(placeholder.text)))
    return spans
