"""Slow, plain statements of what the sampler must do. Nothing here comes from the package."""

import math
import random
from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import chain

import numpy as np
import sentencepiece
from scipy import stats
from sentencepiece import sentencepiece_model_pb2

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
_SYLLABLES = "ka ri to na mi su len dor an ei sch ung ver be st ä ö ß る は 日 本 é"
AWKWARD_LINES = [
    "",
    " ",
    "  kari   tona ",
    "kari\ttona\u00a0mi\u3000su",
    "kari\u2028tona\rmi\nsu",
    "\ufeffkari \x01 to\x00na",
    "\x01",
    "kari▁ ▁tona ▁",
    "ka\u0308ri e\u0301 ﬁn ① … ¨ ka ¨",
    "한국어 ☃☃ ka☃ri 😀 \x7f",
    "<2de> kari<sep>tona <2de><2de> <2d",
    "<s> </s> <unk> <0x41>",
    "kari" * 40,
]
TRAINER_OPTIONS = {
    "plain": {},
    "bytes": {"byte_fallback": True},
    "suffix": {"treat_whitespace_as_suffix": True},
    "phrases": {"split_by_whitespace": False},
    "symbols": {"user_defined_symbols": ["<2de>", "<sep>"]},
    "verbatim": {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "add_dummy_prefix": False,
    },
    "identity": {"normalization_rule_name": "identity"},
}
PUBLISHED_MODELS = {
    "T5": ("google-t5/t5-small", "spiece.model"),
    "XLM-R": ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
}


def made_up_lines(count, seed=0):
    chance = random.Random(seed)
    words = [
        "".join(chance.choices(_SYLLABLES.split(), k=chance.randint(1, 4))) for _ in range(400)
    ]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [
        " ".join(chance.choices(words, weights, k=chance.randint(1, 12))) + chance.choice(".?")
        for _ in range(count)
    ]


def write_model(path, model_type, pieces, **trainer_options):
    """A model with <unk>, <s>, </s> and then `pieces`: {text: score or (score, kind)}."""
    proto = sentencepiece_model_pb2.ModelProto()
    proto.trainer_spec.MergeFrom(
        sentencepiece_model_pb2.TrainerSpec(model_type=model_type.upper(), **trainer_options)
    )
    proto.normalizer_spec.name = "identity"
    for text, entry in ({"<unk>": (0, UNKNOWN), "<s>": (0, 3), "</s>": (0, 3)} | pieces).items():
        score, kind = entry if isinstance(entry, tuple) else (entry, NORMAL)
        proto.pieces.add(piece=text, score=score, type=kind)
    path.write_bytes(proto.SerializeToString())
    return path


class Model:
    def __init__(self, path):
        self.processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
        proto = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
        self.byte_fallback = proto.trainer_spec.byte_fallback
        self.is_bpe = proto.trainer_spec.model_type == 2
        self.unknown_score = min(p.score for p in proto.pieces if p.type == NORMAL) - 10
        self.scores = {
            p.piece: 0.1 * (len(p.piece) - 1) if p.type == USER_DEFINED else p.score
            for p in proto.pieces
            if p.type in (NORMAL, USER_DEFINED)
        }

    def edges(self, text):
        """The (piece, score) that `text` can start with, the longest first."""
        sizes = range(min(len(text), 16), 1, -1)
        longer = [
            (text[:size], self.scores[text[:size]]) for size in sizes if text[:size] in self.scores
        ]
        return [*longer, (text[0], self.scores.get(text[0], self.unknown_score))]

    def paths(self, text):
        if not text:
            return [((), 0.0)]
        return [
            ((piece, *rest), score + more)
            for piece, score in self.edges(text)
            for rest, more in self.paths(text[len(piece) :])
        ]

    def ids(self, pieces):
        ids, unknown = [], self.processor.unk_id()
        for piece in pieces:
            if piece in self.scores:
                ids.append(self.processor.piece_to_id(piece))
            elif self.byte_fallback:
                ids += [self.processor.piece_to_id(f"<0x{byte:02X}>") for byte in piece.encode()]
            elif ids[-1:] != [unknown]:
                ids.append(unknown)
        return tuple(ids)

    def unigram_distribution(self, line, alpha, nbest=-1):
        paths = sorted(self.paths(self.processor.normalize(line)), key=lambda path: -path[1])
        if 0 < nbest < len(paths):
            assert paths[nbest - 1][1] - paths[nbest][1] > 1e-4, "a tie at rank n"
            paths = paths[:nbest]
        weights = Counter()
        for pieces, score in paths:
            weights[self.ids(pieces)] += math.exp(alpha * score)
        return {ids: weight / weights.total() for ids, weight in weights.items()}

    def candidates(self, symbols):
        """(place, merged piece) for each possible merge, in the order in which BPE tries them."""
        pairs = [(at, symbols[at] + symbols[at + 1]) for at in range(len(symbols) - 1)]
        known = [(at, piece) for at, piece in pairs if piece in self.scores]
        return sorted(known, key=lambda pair: (-self.scores[pair[1]], pair[0]))

    def dropout_distribution(self, line, dropout, rule):
        @cache
        def outcomes(symbols, dropped):
            for at, piece in self.candidates(symbols):
                span = (len("".join(symbols[:at])), piece)
                if span not in dropped:
                    merged = (*symbols[:at], piece, *symbols[at + 2 :])
                    kept = outcomes(merged, frozenset() if rule == "paper" else dropped)
                    result = Counter({key: share * (1 - dropout) for key, share in kept.items()})
                    for key, share in outcomes(symbols, dropped | {span}).items():
                        result[key] += share * dropout
                    return result
            return {symbols: 1.0}

        text = self.processor.normalize(line)
        joint = {(): 1.0}
        for word in text.replace("▁", " ▁").split() if rule == "paper" else [text]:
            shares = outcomes(tuple(word), frozenset()).items()
            joint = {a + b: p * q for a, p in joint.items() for b, q in shares}
        return {self.ids(pieces): share for pieces, share in joint.items()}


def fit(samples, distribution):
    """The p-value of a chi-square test. Rare outcomes are pooled."""
    counts = Counter(map(tuple, samples))
    assert counts.keys() <= distribution.keys()
    observed = np.array([counts[ids] for ids in distribution])
    expected = np.array(list(distribution.values())) * len(samples)
    rare = expected < 5
    if rare.any():
        observed, expected = (np.append(x[~rare], x[rare].sum()) for x in (observed, expected))
    assert len(observed) > 1
    return stats.chisquare(observed, expected).pvalue


def agreement(samples, others):
    """The p-value of a chi-square test that two samples come from one distribution."""
    these, those = Counter(map(tuple, samples)), Counter(map(tuple, others))
    table = np.array([(these[ids], those[ids]) for ids in these + those])
    rare = table.sum(axis=1) < 12
    if rare.any():
        table = np.vstack([table[~rare], table[rare].sum(axis=0)])
    assert len(table) > 1
    return stats.chi2_contingency(table).pvalue


# The random-number scheme, as docs/subword.md gives it.

MASK, GOLDEN = 2**64 - 1, 0x9E3779B97F4A7C15


def mix(bits):
    bits &= MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
    return bits ^ bits >> 31


def number(key, counter):
    return Fraction(mix(key + GOLDEN * (counter + 1)) >> 33, 2**31)


def line_key(model, text, *words):
    key = start = reach = 0
    fingerprints = []
    for at in range(len(text)):
        reach = max(reach, at + len(model.edges(text[at:])[0][0]))
        if reach == at + 1:
            state = GOLDEN
            for character in text[start:reach]:
                state = (state ^ ord(character)) * GOLDEN & MASK
            fingerprints.append(mix(state) >> 33)
            start = reach
    for word in chain(words, fingerprints):
        key = mix(key + GOLDEN + word)
    return key


def whole_lattice_sample(model, line, alpha, *words):
    text = model.processor.normalize(line)
    key, pieces = line_key(model, text, *words), []

    @cache
    def weights(rest):
        return [
            (piece, math.exp(alpha * score) * total(rest[len(piece) :]))
            for piece, score in model.edges(rest)
        ]

    def total(rest):
        return sum(weight for _, weight in weights(rest)) if rest else 1.0

    while text:
        left = number(key, len(pieces)) * total(text)
        pieces.append(next(p for p, weight in weights(text) if (left := left - weight) < 0))
        text = text[len(pieces[-1]) :]
    return list(model.ids(pieces))


def nbest_sample(model, line, alpha, nbest, *words):
    """For lines on which no two of the n best paths tie."""
    left = number(line_key(model, model.processor.normalize(line), *words), 0)
    shares = model.unigram_distribution(line, alpha, nbest).items()
    return list(next(ids for ids, share in shares if (left := left - share) < 0))


def dropout_sample(model, line, dropout, rule, *words):
    """Under the paper's rule, for a line that is one word and one chunk."""
    symbols = list(model.processor.normalize(line))
    key = line_key(model, "".join(symbols), *words)
    while True:
        for at, piece in model.candidates(symbols):
            if number(key, len("".join(symbols[:at])) << 16 | len(piece)) >= dropout:
                symbols[at : at + 2] = [piece]
                key = mix(key + GOLDEN) if rule == "paper" else key
                break
        else:
            return list(model.ids(symbols))
