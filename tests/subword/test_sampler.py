"""A sample is a pure function of its arguments, and stays so across releases."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import seamwise
from seamwise import SeamwiseError
from seamwise.subword import Sampler
from tests.subword import reference
from tests.subword.reference import AWKWARD_LINES, Model, made_up_lines

METHODS = {
    "whole": ("unigram", {"alpha": 0.2}),
    "nbest": ("unigram", {"alpha": 0.2, "nbest": 64}),
    "dropout": ("bpe", {"dropout": 0.2}),
    "paper": ("bpe", {"dropout": 0.2, "dropout_rule": "paper"}),
}
each_method = pytest.mark.parametrize(("model_type", "settings"), METHODS.values(), ids=METHODS)
PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("pin", PINNED, ids=lambda pin: str(pin["settings"]))
def test_released_samples_never_change(request, pin):
    sampler = Sampler(request.getfixturevalue(pin["model"]), **pin["settings"])
    pieces = sampler.pieces(pin["lines"], pin["epoch"], pin["indices"])
    assert list(map(" ".join, pieces)) == pin["samples"]


def test_the_generator_is_splitmix64():
    # The first outputs for the seed 1234567, from the generator's published test vector.
    outputs = [reference.mix(1234567 + reference.GOLDEN * count) for count in (1, 2)]
    assert outputs == [6457827717110365317, 3203168211198807973]


def test_samples_follow_the_documented_scheme(unigram, bpe):
    seed, stream, epoch = 2**64 - 1, 1, 3
    long_word = "abc" * 30  # Too long for a BPE record.

    def check(path, line, expected, **settings):
        model, sampler = Model(path), Sampler(path, seed=seed, stream=stream, **settings)
        wanted = [
            expected(model, line, *settings.values(), seed, stream, epoch, index)
            for index in range(30)
        ]
        assert sampler.sample([line] * 30, epoch).tolist() == wanted

    for line in ("abc bcé aab", "abx yy bxxa", long_word):
        check(unigram, line, reference.whole_lattice_sample, alpha=0.3)
        check(bpe, line, reference.dropout_sample, dropout=0.3, dropout_rule="sentencepiece")
    check(unigram, "abca bcé", reference.nbest_sample, alpha=0.3, nbest=7)
    for word in ("abcabc", "a" * 59, "a" * 60, "a" * 61, long_word):
        check(bpe, word, reference.dropout_sample, dropout=0.3, dropout_rule="paper")


@each_method
def test_batching_order_threads_cache_and_pickling_change_nothing(trained, model_type, settings):
    lines = made_up_lines(4500, seed=3) + AWKWARD_LINES
    sampler = Sampler(trained(model_type), seed=7, **settings)
    expected = sampler.sample(lines, epoch=2).tolist()

    def others(**options):
        return Sampler(trained(model_type), seed=7, **settings, **options)

    def part(indices, by=sampler):
        samples = by.sample([lines[index] for index in indices], 2, indices).tolist()
        return samples == [expected[index] for index in indices]

    shuffled = np.random.default_rng(0).permutation(len(lines))
    assert part(shuffled, others(threads=3))
    assert part(shuffled, pickle.loads(pickle.dumps(sampler)))
    assert part(shuffled, others(cache_megabytes=0.1))
    assert part(range(len(lines) - 100, len(lines)), others(cache_megabytes=0))
    assert all(part([index]) for index in shuffled[:50])
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(part, np.array_split(shuffled, 40)))


def test_text_that_normalises_alike_draws_alike(trained):
    sampler = Sampler(trained(), alpha=0.1)
    spellings = ["kari tonä lendor", " kari  tonä lendor\r\n", "kari\ttona\u0308\u00a0lendor"]
    first, *others = sampler.sample(spellings, indices=[5, 5, 5]).tolist()
    assert others == [first, first]


@each_method
@pytest.mark.parametrize("change", ["seed", "stream", "epoch", "index", "text"])
def test_any_change_gives_independent_draws(request, model_type, settings, change):
    def first_tokens(seed=0, stream=0, epoch=0, index=0, text=0):
        sampler = Sampler(request.getfixturevalue(model_type), seed=seed, stream=stream, **settings)
        batch = sampler.sample([f"abc {'cé'[text]}"] * 4000, epoch, np.arange(4000) + index)
        return batch.ids[batch.offsets[:-1]]

    table = stats.contingency.crosstab(first_tokens(), first_tokens(**{change: 1})).count
    assert min(table.shape) > 1
    assert stats.chi2_contingency(table).pvalue > 1e-3


def test_a_read_only_install_in_another_process_draws_the_same(unigram, tmp_path):
    # A file where each cache folder would be stops even root from writing there.
    package = tmp_path / "seamwise"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(seamwise.__file__).parent, package, ignore=ignored)
    blocked = package / "subword/kernels/__pycache__"
    blocked.touch()
    program = (
        "import sys, seamwise.subword as s; assert 'torch' not in sys.modules;"
        "assert s.__file__.startswith(sys.argv[2]);"
        "print(s.Sampler(sys.argv[1], alpha=0.1).sample(['abc abca'] * 9).tolist())"
    )
    names = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    environment = os.environ | dict.fromkeys(names, str(blocked)) | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", program, unigram, tmp_path]
    output = subprocess.check_output(command, env=environment | {"NUMBA_CPU_NAME": "generic"})
    assert json.loads(output) == Sampler(unigram, alpha=0.1).sample(["abc abca"] * 9).tolist()


def test_words_with_one_fingerprint_stay_apart(trained):
    # Among 300,000 words, about 20 pairs share their 31 bits.
    sampler = Sampler(trained(), alpha=0.2)
    letters = np.random.default_rng(0).choice(list("karitonmsuled"), (300_000, 8))
    words = letters.view("U8").ravel().tolist()
    lines = [" ".join(words[at : at + 100]) for at in range(0, len(words), 100)]
    assert sampler.processor.decode(sampler.sample(lines).tolist(), num_threads=1) == lines


@each_method
@pytest.mark.parametrize("unit", ["abc ", "abc"])
def test_a_megabyte_line_passes_a_small_cache_and_leaves_it_small(
    request, model_type, settings, unit
):
    sampler = Sampler(request.getfixturevalue(model_type), cache_megabytes=4, **settings)
    line = (unit * (2**20 // len(unit))).strip()
    sampler.sample([unit * 50])
    tracemalloc.start()
    batch = sampler.sample([line])
    kept = tracemalloc.get_traced_memory()[0] - batch.ids.nbytes
    tracemalloc.stop()
    assert kept < 4 * 2**20
    assert sampler.processor.decode(batch.tolist()[0]) == line


def test_a_long_chunk_keeps_its_distribution(unigram):
    # With alpha 0, the pieces "a" and "aa" give Fibonacci numbers of paths, far past a float.
    pieces = Sampler(unigram, alpha=0).pieces(["a" * 200_000])[0]
    golden_ratio = (1 + 5**0.5) / 2
    assert pieces.count("a") / len(pieces) == pytest.approx(1 / golden_ratio, abs=0.005)


def test_lines_and_indices_come_in_any_container(unigram):
    sampler, lines, indices = Sampler(unigram, alpha=0.1), ["abc ab", "a\0bc", "abca"], [7, 2, 9]
    expected = sampler.sample(lines, 3, indices).tolist()
    for container in (tuple, iter, np.array):
        batch = sampler.sample(container(lines), np.uint8(3), container(indices))
        assert batch.tolist() == expected


def test_the_batch(unigram):
    batch = Sampler(unigram, alpha=1e6).sample(iter(["ab", "", "c yy"]))
    assert batch.tolist() == [[13], [], [3, 6, 3, 0]]
    assert batch.offsets.tolist() == [0, 1, 1, 5]
    assert [row.tolist() for row in batch] == batch.tolist()
    assert batch.padded(-1, eos_id=2)[:2].tolist() == [[13, 2, -1, -1, -1], [2, -1, -1, -1, -1]]
    for sampler in (Sampler(unigram), Sampler(unigram, alpha=0.1)):
        assert sampler.sample([]).offsets.tolist() == [0]
        assert sampler.pieces(["yy", "z"]) == [["▁", "yy"], ["▁", "z"]]


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("unigram", {"alpha": 0.1, "nbest": 1}, "always give the best path"),
        ("unigram", {"alpha": 0.1, "nbest": 0}, "always give the best path"),
        ("unigram", {"nbest": 64}, "would not sample"),
        ("unigram", {"dropout": 0.1}, "dropout is for BPE"),
        ("unigram", {"alpha": -0.1}, "alpha must be"),
        ("unigram", {"alpha": float("nan")}, "alpha must be"),
        ("unigram", {"alpha": 10**400}, "alpha must be"),
        ("unigram", {"alpha": "0.1"}, "alpha must be"),
        ("unigram", {"alpha": 0.1, "nbest": 513}, "nbest must be"),
        ("unigram", {"seed": 1.5}, "seed must be"),
        ("bpe", {"alpha": 0.1}, "this is a BPE model"),
        ("bpe", {"dropout": 1.1}, "dropout must be"),
        ("bpe", {"dropout_rule": "paper"}, "would not sample"),
        ("bpe", {"dropout": 0.1, "dropout_rule": "other"}, "must be one of"),
    ],
)
def test_bad_settings_are_refused(request, model, settings, message):
    with pytest.raises(SeamwiseError, match=message):
        Sampler(request.getfixturevalue(model), **settings)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ab",), "list of strings"),
        (([b"ab"],), "must be a string"),
        ((["ab", "a\ud800"], 0, [7, 8]), "index 8: not Unicode"),
        ((["ab"], -1), "epoch must be"),
        ((["ab"], 0, [0, 1]), "2 indices for 1 lines"),
        ((["ab"], 0, [-1]), "indices must be"),
        ((["ab"], 0, [0.5]), "indices must be"),
        ((["ab"], 0, [[0], 1]), "indices must be"),
        ((["ab"], np.arange(2)), "epoch must be"),
        ((["ab"], np.array(0.5)), "epoch must be"),
        ((["a" * (2**23 + 1)],), "limit of 8 MiB"),
    ],
)
def test_bad_arguments_are_refused(unigram, settings, arguments, message):
    with pytest.raises(SeamwiseError, match=message):
        Sampler(unigram, **settings).sample(*arguments)


@pytest.mark.parametrize("kept_bytes", [0, 1, 20, 101])
def test_a_cut_model_is_refused(unigram, tmp_path, kept_bytes):
    (tmp_path / "cut.model").write_bytes(unigram.read_bytes()[:kept_bytes])
    with pytest.raises(SeamwiseError, match=r"cut\.model: not a SentencePiece model"):
        Sampler(tmp_path / "cut.model")
