import pytest

from seamwise import nmt
from seamwise.nmt.example import write_example
from tests.nmt import watched


@pytest.fixture(scope="package")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    write_example(folder)
    return folder


@pytest.fixture(scope="package")
def learning(example):
    """The settings with which a very small model learns most of the example's grammar."""
    return nmt.Settings(
        source=example / "train.en",
        target=example / "train.de",
        valid_source=example / "valid.en",
        valid_target=example / "valid.de",
        dropout=0.0,
        learning_rate=3e-3,
        warmup=150,
        batch_tokens=512,
        max_updates=700,
        valid_every=350,
        threads=1,
    )


@pytest.fixture(scope="package")
def trained(example, learning):
    with pytest.MonkeyPatch.context() as patch:
        watched.shrink(patch)
        nmt.train(learning, example / "model")
    return example / "model"


@pytest.fixture
def few(example, in_tmp_path, monkeypatch):
    """The start of a command that trains on 100 pairs, a.en and a.de, in the current folder."""
    watched.shrink(monkeypatch)
    for language in ("en", "de"):
        lines = (example / f"valid.{language}").read_text().splitlines(keepends=True)
        (in_tmp_path / f"a.{language}").write_text("".join(lines))
        (in_tmp_path / f"v.{language}").write_text("".join(lines[:3]))
    training = ["--source", "a.en", "--target", "a.de", "--batch-tokens", "300", "--threads", "1"]
    return ["nmt", "train", *training, "--valid-source", "v.en", "--valid-target", "v.de"]


@pytest.fixture
def received(monkeypatch):
    """Grows by the rows of each batch that a model is trained on."""
    batches = []
    watched.watch(monkeypatch, batches.append)
    return batches
