"""Estimates back-off n-gram models from text, and writes ARPA files."""

import gzip
import math
from collections import Counter
from pathlib import Path

DISCOUNT = 0.75


def estimate_arpa(lines, path, order=4):
    """Writes an interpolated Kneser-Ney model of the words between spaces, and returns `path`."""
    return write_arpa(estimate(lines, order), path)


def estimate(lines, order):
    """Maps each n-gram to its log probability and its back-off, in base 10."""
    counts = {size: Counter() for size in range(1, order + 1)}
    for line in lines:
        words = ("<s>", *line.split(), "</s>")
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram)][ngram] += 1
    # A shorter n-gram counts once for each word that it follows.
    for size in range(order, 1, -1):
        counts[size - 1].update(ngram[1:] for ngram in counts[size])
    counts[1][("<unk>",)] += 1

    probabilities = {(): 1 / len(counts[1])}
    backoffs = {}
    for counts_of_order in counts.values():
        totals = Counter()
        for ngram, count in counts_of_order.items():
            totals[ngram[:-1]] += count
        for context, followers in Counter(ngram[:-1] for ngram in counts_of_order).items():
            backoffs[context] = DISCOUNT * followers / totals[context]
        for ngram, count in counts_of_order.items():
            discounted = (count - DISCOUNT) / totals[ngram[:-1]]
            probabilities[ngram] = discounted + backoffs[ngram[:-1]] * probabilities[ngram[1:]]
    del probabilities[()]
    probabilities[("<s>",)] = 1e-99
    return {
        ngram: (math.log10(probability), math.log10(backoffs.get(ngram, 1)))
        for ngram, probability in probabilities.items()
    }


def write_arpa(model, path):
    """Writes what `estimate` gives, gzipped if the name ends in `.gz`."""
    sections = [[] for _ in range(max(map(len, model)))]
    for ngram, (log_prob, backoff) in model.items():
        row = f"{log_prob:.6f}\t{' '.join(ngram)}"
        has_backoff = backoff and len(ngram) < len(sections)
        sections[len(ngram) - 1].append(f"{row}\t{backoff:.6f}" if has_backoff else row)
    lines = ["\\data\\", *(f"ngram {n}={len(rows)}" for n, rows in enumerate(sections, 1))]
    for n, rows in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:", *rows]
    data = "\n".join([*lines, "", "\\end\\", ""]).encode()
    Path(path).write_bytes(gzip.compress(data, 1) if str(path).endswith(".gz") else data)
    return path
