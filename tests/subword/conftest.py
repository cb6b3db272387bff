from functools import cache

import pytest

from seamwise.subword import prepare, train_model
from tests.subword.reference import TRAINER_OPTIONS, made_up_lines, write_model

LETTERS = {"▁": -2.9, "a": -3.13, "b": -3.47, "c": -4.01, "é": -5.3}
UNIGRAM_PIECES = LETTERS | {
    "▁a": -3.371,
    "ab": -4.219,
    "bc": -4.753,
    "ca": -5.087,
    "aa": -4.931,
    "▁ab": -5.557,
    "abc": -6.293,
    "▁b": -4.603,
    "cé": -6.011,
    "bx": -6.871,  # "x" alone is unknown.
}
MERGES = ["ab", "abc", "▁a", "bc", "▁ab", "ca", "aa", "▁abc", "▁b", "cab", "aaaa", "cé"]
BPE_PIECES = {piece: -rank for rank, piece in enumerate([*MERGES, *LETTERS])}


@pytest.fixture(scope="session")
def unigram(tmp_path_factory):
    """Written out, so that it does not depend on SentencePiece's trainer."""
    return write_model(tmp_path_factory.mktemp("unigram") / "spm.model", "unigram", UNIGRAM_PIECES)


@pytest.fixture(scope="session")
def bpe(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bpe") / "spm.model", "bpe", BPE_PIECES)


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    paths = [folder / "train.src", folder / "train.tgt"]
    for seed, path in enumerate(paths):
        path.write_text("\n".join(made_up_lines(600, seed)) + "\n", encoding="utf-8")
    return paths


@pytest.fixture(scope="session")
def trained(texts, tmp_path_factory):
    """A model trained with one of the TRAINER_OPTIONS."""
    folder = tmp_path_factory.mktemp("trained")

    @cache
    def model(model_type="unigram", option="plain"):
        size = 500 if option == "bytes" else 250
        path = folder / f"{model_type}-{option}.model"
        options = TRAINER_OPTIONS[option]
        return train_model(texts, path, size, model_type=model_type, threads=1, **options)

    return model


@pytest.fixture(scope="session")
def corpus(texts, trained, tmp_path_factory):
    return prepare(texts, trained(), tmp_path_factory.mktemp("corpus") / "prepared")
