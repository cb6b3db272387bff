"""Chi-squared tests against the sampling of the `tokenizers` library.

It takes no seed, so a true match fails once in 1 / CHANCE runs. Its differences lie far below.
"""

import pytest
from tokenizers import Tokenizer, models

from seamwise import SeamwiseError
from seamwise.subword import Sampler
from tests.subword.reference import agreement
from tests.subword.test_tokenizers import splitting_at_spaces

DRAWS, CHANCE = 10_000, 1e-6
SCORES = {"a": -2.0, "b": -2.53, "c": -3.07, "ab": -3.11, "ba": -2.9, "bc": -4.3, "abc": -5.19}
MERGES = [("a", "b"), ("b", "c"), ("c", "a"), ("a", "bc"), ("ab", "ab"), ("c", "ab")]


def unigram(scale=1.0):
    pieces = [(piece, scale * score) for piece, score in SCORES.items()]
    return splitting_at_spaces(models.Unigram([("<unk>", 0.0), *pieces], 0))


def bpe():
    ids = {piece: n for n, piece in enumerate([*"abc", *map("".join, MERGES)])}
    return splitting_at_spaces(models.BPE(ids, MERGES))


def p_value(sampler, peer, line, draws=DRAWS, **settings):
    for name, value in settings.items():
        setattr(peer.model, name, value)
    theirs = [peer.encode(line).ids for _ in range(draws)]
    return agreement(sampler.sample([line] * draws).tolist(), theirs)


def test_the_lattice_agrees_where_the_peer_applies_alpha_once():
    """It multiplies its forward sums by alpha again at each piece, which is harmless only at 1."""
    sampler = Sampler(unigram(), alpha=0.3)
    draws = 4 * DRAWS  # The difference is small: with DRAWS, p falls near CHANCE.
    assert p_value(sampler, unigram(scale=0.3), "ababc ab", draws, alpha=1.0) > CHANCE
    assert p_value(sampler, unigram(), "ababc ab", draws, alpha=0.3) < CHANCE


def test_the_n_best_agree_on_one_word():
    """It takes each word's n best, where Kudo's paper takes the sentence's."""
    sampler, settings = Sampler(unigram(), alpha=0.3, nbest=4), {"alpha": 0.3, "nbest_size": 4}
    assert p_value(sampler, unigram(), "ababc", **settings) > CHANCE
    assert p_value(sampler, unigram(), "ababc abc", **settings) < CHANCE


def test_bpe_dropout_agrees_under_the_peers_rule():
    """An expired entry of its queue brings dropped merges back. In the paper only a merge does."""
    theirs, paper = (Sampler(bpe(), dropout=0.3, dropout_rule=r) for r in ("tokenizers", "paper"))
    assert p_value(theirs, bpe(), "abcabab ab", dropout=0.3) > CHANCE
    assert p_value(paper, bpe(), "abcabab ab", dropout=0.3) < CHANCE
    assert p_value(paper, bpe(), "ab bc ca", dropout=0.3) > CHANCE  # Here none can expire.


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("FacebookAI/xlm-roberta-base", {"alpha": 1.0}),
        ("google-t5/t5-small", {"alpha": 1.0}),
        ("FacebookAI/roberta-base", {"dropout": 0.1}),
        ("openai-community/gpt2", {"dropout": 0.1}),
    ],
)
def test_published_tokenizers_agree(name, settings):
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(path := hub.try_to_load_from_cache(name, "tokenizer.json"), str):
        pytest.skip(f"{name} is not in the Hugging Face cache; run .ci/install-oracles")
    peer = Tokenizer.from_file(path)
    peer.post_processor = None
    rule = {"dropout_rule": "tokenizers"} if "dropout" in settings else {}
    sampler = Sampler(path, **settings, **rule)
    assert p_value(sampler, peer, "unlocked gardens", **settings) > CHANCE


def test_the_peers_rule_is_for_its_own_models(trained):
    with pytest.raises(SeamwiseError, match="that library's BPE"):
        Sampler(trained("bpe"), dropout=0.1, dropout_rule="tokenizers")
