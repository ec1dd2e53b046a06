"""A tree as the rules of its leftmost derivation: `ROOT→S ; S→NP VP ; NP→PRP ; PRP→we ; ...`."""

from collections.abc import Collection

from wfstdec.syntax.delinearise import delinearise, split_tokens
from wfstdec.syntax.derivations import PENN_TAGS
from wfstdec.syntax.linearise import END_OF_RULE, Symbol
from wfstdec.syntax.trees import ROOT, Tree, TreeError

ARROW = "→"
SEPARATOR = ";"


def rules_text(tree: Tree) -> str:
    return f" {SEPARATOR} ".join(
        node.label + ARROW + (node.word or " ".join(child.label for child in node.children))
        for node in tree.nodes()
    )


def read_rules(line: str, tags: Collection[str] = PENN_TAGS) -> Tree:
    """The inverse of `rules_text`. `tags` only matter where a word is spelt as its own tag."""
    rules = _split_rules(line)
    symbols = []
    pending = [ROOT]
    for number, (label, right) in enumerate(rules, 1):
        if not pending:
            raise TreeError(f"rule {number} follows the end of the tree")
        expected = pending.pop()
        if label != expected:
            raise TreeError(f"rule {number} expands {label}, but {expected} comes next")
        is_word = len(right) == 1 and (number == len(rules) or rules[number][0] != right[0])
        if len(right) == 1 and not is_word and pending[-1:] == right:
            # The next rule could expand either this rule's right side or the next pending node.
            is_word = label in tags or not any(map(str.isalpha, label))
        if is_word and number > 1:
            symbols.append(Symbol(right[0], is_word=True))
        else:
            symbols += [*map(Symbol, right[:-1]), Symbol(right[-1] + END_OF_RULE)]
            pending += reversed(right)
    return delinearise(symbols, "derivation")


def _split_rules(line: str) -> list[tuple[str, list[str]]]:
    """Each rule's two sides. A word may itself be `;` or hold an arrow; it is then glued to one."""
    rules: list[tuple[str, list[str]]] = []
    starts_rule = True
    for token in split_tokens(line):
        if starts_rule:
            label, _, first = token.partition(ARROW)
            if not (label and first):
                raise TreeError(f"rule {len(rules) + 1} starts with {token!r}, not like S{ARROW}NP")
            rules.append((label, [first]))
        elif ARROW in token:
            raise TreeError(f"there is no ' {SEPARATOR} ' before {token!r}")
        elif token != SEPARATOR:
            rules[-1][1].append(token)
        starts_rule = token == SEPARATOR
    return rules
