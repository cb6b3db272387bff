import gzip
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from seamwise import SeamwiseError
from seamwise.subword import Corpus, Sampler, prepare, read_lines
from seamwise.subword import corpus as corpus_module
from seamwise.subword.row_files import DamagedError
from tests.subword.reference import AWKWARD_LINES, made_up_lines


@pytest.fixture
def text(tmp_path):
    (tmp_path / "a.txt").write_text("abc\nab ca\n")
    return tmp_path / "a.txt"


@pytest.mark.parametrize("option", ["plain", "bytes", "suffix", "phrases", "symbols"])
@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_prepared_corpus_samples_as_its_text_does(
    trained, tmp_path, monkeypatch, model_type, option
):
    monkeypatch.setattr(corpus_module, "_PREPARING_CACHE_BYTES", 50_000)  # It must start again.
    lines = made_up_lines(300) + [line for line in AWKWARD_LINES if "\n" not in line]
    (tmp_path / "a.GZ").write_bytes(gzip.compress("\n".join(lines).encode()))
    model = trained(model_type, option)
    side = prepare(tmp_path / "a.GZ", model, tmp_path / "prepared")[0]
    methods = {
        "unigram": [{"alpha": 0.1}, {"alpha": 0.1, "nbest": 8, "split_symbols": True}],
        "bpe": [{"dropout": 0.1}, {"dropout": 0.1, "dropout_rule": "paper"}],
    }
    for settings in [{}, *methods[model_type]]:
        expected = Sampler(model, **settings).sample(lines, 4).tolist()
        for megabytes in (256, 0.02):
            sampler = Sampler(model, cache_megabytes=megabytes, **settings)
            assert sampler.sample(side, 4).tolist() == expected
            assert sampler.sample(side, 4, [9, 2, 9]).tolist() == [expected[i] for i in (9, 2, 9)]


def test_one_sampler_serves_several_sides(corpus, texts, trained):
    sampler = Sampler(trained(), alpha=0.2)
    for side in (0, 1, 0):
        expected = sampler.sample(read_lines(texts[side])).tolist()
        assert sampler.sample(corpus[side]).tolist() == expected


def test_only_a_line_feed_ends_a_line(tmp_path):
    lines = ["a", "", "b\u2028c\x85\x0c", "a\rb", "", "c"] * 30_000  # Several blocks.
    for ending, start, last in [("\n", "", "\n"), ("\r\n", "\ufeff", "\r\n"), ("\r\n", "", "")]:
        (tmp_path / "a.txt").write_bytes((start + ending.join(lines) + last).encode())
        assert list(read_lines(tmp_path / "a.txt")) == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.txt", b"a\n", r"a\.txt: line 2 has no partner.* 2 lines, and .*b\.txt has 1"),
        ("b.txt", b"a\n" * 200_000 + b"\xff\n", r"b\.txt: line 200001: not UTF-8"),
        ("b.txt", b"a\n" + b"a" * (2**23 + 1), r"b\.txt: line 2: longer than the limit"),
        ("b.gz", gzip.compress(b"a\nb\n")[:-6], r"b\.gz: line 1 or later: not a whole gzip"),
    ],
    ids=["short", "encoding", "long line", "cut gzip"],
)
def test_bad_text_is_named_and_leaves_no_corpus(unigram, text, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SeamwiseError, match=message):
        prepare([text, tmp_path / name], unigram, tmp_path / "prepared")
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_changed_text_is_noticed_even_with_the_same_size_and_date(unigram, text, tmp_path):
    folder = tmp_path / "prepared"
    before = prepare(text, unigram, folder).fingerprint
    inode, status = folder.stat().st_ino, text.stat()
    text.touch()
    assert prepare(text, unigram, folder).fingerprint == before
    assert folder.stat().st_ino == inode
    text.write_text("cab\nab ca\n")
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SeamwiseError, match=r"a\.txt: has changed"):
        Corpus(folder)
    again = prepare(text, unigram, folder)
    assert again.fingerprint != before
    assert Sampler(unigram).sample(again[0]).tolist()[0] == Sampler(unigram).processor.encode("cab")


def test_a_changed_model_is_noticed(unigram, bpe, text, tmp_path):
    earlier = prepare(text, unigram, tmp_path / "prepared")
    with pytest.raises(SeamwiseError, match="prepared with another model"):
        Sampler(bpe, dropout=0.1).sample(earlier[0])
    assert len(Sampler(bpe, dropout=0.1).sample(prepare(text, bpe, tmp_path / "prepared")[0])) == 2
    with pytest.raises(SeamwiseError, match="prepared again while in use"):
        pickle.loads(pickle.dumps(earlier))


def test_a_corpus_moves_without_its_text_and_pickles_without_its_data(unigram, text, tmp_path):
    text.write_text("abc\n" * 5000)
    sampler = Sampler(unigram, alpha=0.1)
    expected = sampler.sample(prepare(text, unigram, tmp_path / "prepared")[0]).tolist()
    text.unlink()
    pickled = pickle.dumps(Corpus(shutil.move(tmp_path / "prepared", tmp_path / "moved")))
    assert len(pickled) < 2000
    assert sampler.sample(pickle.loads(pickled)[0]).tolist() == expected


def test_ranks_may_prepare_at_once(texts, trained, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        corpora = list(pool.map(lambda _: prepare(texts, trained(), tmp_path / "p"), range(3)))
    assert [len(corpus) for corpus in corpora] == [600] * 3


def test_an_empty_text_is_an_empty_corpus(unigram, text, tmp_path):
    text.write_bytes(b"\xef\xbb\xbf")
    assert (
        Sampler(unigram, alpha=0.1).sample(prepare(text, unigram, tmp_path / "p")[0]).tolist() == []
    )


def test_an_unknown_version_and_a_foreign_folder_are_refused(unigram, text, tmp_path):
    manifest = prepare(text, unigram, tmp_path / "prepared").folder / "corpus.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with pytest.raises(SeamwiseError, match="version 2, and this release reads"):
        prepare(text, unigram, tmp_path / "prepared")
    with pytest.raises(SeamwiseError, match="holds other files"):
        prepare(text, unigram, tmp_path)


def overwrite(path, place, value):
    """Damage as a failing disk does it: the file's size and date stay."""
    status = path.stat()
    numbers = np.memmap(path, "<i4" if path.suffix == ".values" else "<i8", "r+")
    earlier, numbers[place % len(numbers)] = int(numbers[place % len(numbers)]), value
    numbers.flush()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return earlier


@pytest.mark.parametrize(
    "name", ["lines.values", "lines.offsets", "types.values", "types.offsets", "best.offsets"]
)
@pytest.mark.parametrize("value", [-5, 10**9])
def test_damage_is_reported(unigram, text, tmp_path, name, value):
    folder = prepare(text, unigram, tmp_path / "prepared").folder
    overwrite(folder / f"0.{name}", 1, value)
    with pytest.raises(SeamwiseError, match="damaged"):
        Sampler(unigram, alpha=None if "best" in name else 0.1).sample(Corpus(folder)[0])


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("unigram", {"alpha": 0.1}),
        ("unigram", {"alpha": 0.1, "nbest": 8}),
        ("bpe", {"dropout": 0.1}),
        ("bpe", {"dropout": 0.1, "dropout_rule": "paper"}),
    ],
)
def test_random_damage_gives_an_error_or_real_ids(trained, text, tmp_path, model_type, settings):
    text.write_text("\n".join(made_up_lines(8)), encoding="utf-8")
    model = trained(model_type, "bytes")
    folder, sampler = prepare(text, model, tmp_path / "p").folder, Sampler(model, **settings)
    paths = sorted([*folder.glob("0.lines.*"), *folder.glob("0.types.*")])
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        path, place = paths[random.integers(4)], random.integers(1000)
        bits = random.choice([4, 8, 21, 8 * (4 if path.suffix == ".values" else 8) - 1])
        earlier = overwrite(path, place, random.integers(-(2 ** int(bits)), 2 ** int(bits)))
        try:
            ids = sampler.sample(Corpus(folder)[0]).ids
            assert 0 <= ids.min() <= ids.max() < len(sampler.processor)
        except DamagedError:
            refused += 1
        overwrite(path, place, earlier)
    assert 0 < refused < 150


@pytest.mark.parametrize("name", ["lines.values", "types.values", "best.values"])
def test_an_edit_is_noticed_and_mended_but_a_copy_is_fine(unigram, text, tmp_path, name):
    folder = prepare(text, unigram, tmp_path / "prepared").folder
    folder = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    assert len(Corpus(folder)) == 2
    path = folder / f"0.{name}"
    whole = path.read_bytes()
    path.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
    os.utime(path, (1, 1))
    with pytest.raises(SeamwiseError, match="damaged"):
        Corpus(folder)
    prepare(text, unigram, folder)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("value", [None, "x", 2.5, [], [[]], {"a": 1}])
@pytest.mark.parametrize("key", ["lines", "sides", "files", "text", "text_sha256", "model_sha256"])
def test_an_edited_manifest_is_refused(unigram, text, tmp_path, key, value):
    path = prepare(text, unigram, tmp_path / "prepared").folder / "corpus.json"
    manifest = json.loads(path.read_text())
    (manifest if key in manifest else manifest["sides"][0])[key] = value
    path.write_text(json.dumps(manifest))
    if key in manifest or value != "x":
        with pytest.raises(SeamwiseError, match="damaged"):
            Corpus(path.parent)
    assert len(prepare(text, unigram, path.parent)) == 2


def test_workers_may_reopen_a_corpus_prepared_again_from_a_copy(unigram, text, tmp_path):
    earlier = pickle.dumps(prepare(text, unigram, tmp_path / "prepared"))
    prepare(shutil.copy(text, tmp_path / "b.txt"), unigram, tmp_path / "prepared")
    assert len(pickle.loads(earlier)[0]) == 2


def test_a_cut_store_is_prepared_again(unigram, text, tmp_path):
    folder = prepare(text, unigram, tmp_path / "prepared").folder
    (folder / "0.lines.values").write_bytes(b"")
    with pytest.raises(SeamwiseError, match="damaged"):
        Corpus(folder)
    side = prepare(text, unigram, folder)[0]
    with pytest.raises(SeamwiseError, match="index 2 is past a corpus of 2 lines"):
        Sampler(unigram, alpha=0.1).sample(side, indices=[2])
