import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file, save_file

from seamwise import SeamwiseError, cache, nmt
from seamwise.nmt import ctranslate2_backend
from seamwise.nmt.torch_backend import TorchBackend

# The model is unsure of these, so that its beams differ in length and score.
ODD = [
    "Sheep sings.",
    "The kingfisher's basketball",
    "in in a a",
    "x",
    "the dog " * 9,
    "Today must",
]


@pytest.fixture(scope="module")
def both(trained):
    return [nmt.Translator(trained, backend=name, threads=1) for name in ("torch", "ctranslate2")]


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "m", ignore=shutil.ignore_patterns("training"))


@pytest.mark.parametrize(
    "search",
    [
        {"beam": 1},
        {"beam": 5},
        {"beam": 33},
        {"beam": 4, "length_penalty": 0},
        {"beam": 4, "length_penalty": 3},
        {"beam": 2, "segmentations": 4},
    ],
)
def test_the_backends_agree(example, both, search):
    sources = [*ODD, *(example / "test.en").read_text().splitlines()[:10]]
    assert both[0].translate(sources, **search) == both[1].translate(sources, **search)


@pytest.mark.parametrize("beam", [1, 4])
def test_a_line_keeps_its_own_length_limit_in_a_batch(both, monkeypatch, beam):
    whole = both[0].translate(ODD, beam=beam)
    monkeypatch.setattr("seamwise.nmt.search.LENGTH_RATIO", 1)
    monkeypatch.setattr("seamwise.nmt.search.LENGTH_MARGIN", -1)
    alone = both[1].translate(ODD, beam=beam, batch_tokens=1)
    assert [translator.translate(ODD, beam=beam) for translator in both] == [alone, alone]
    assert alone != whole


def test_a_model_is_converted_once_and_again_when_it_changes(cli, copy, in_tmp_path):
    Path("text").write_text("The dog sees a cat.\n")
    first = cli("nmt", "translate", copy, "text")
    assert "converting" in first.err and cache.info().entries == 1
    program = "import sys, seamwise; seamwise.nmt.Translator('m').translate_file('text', '-');"
    program += "assert 'torch' not in sys.modules"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == first.out
    weights = load_file(copy / "model.safetensors")
    weights["final_logits_bias"][0, 20] = 100
    save_file(weights, copy / "model.safetensors")
    changed = cli("nmt", "translate", copy, "text")
    assert (
        changed.out == cli("nmt", "translate", copy, "text", "--backend", "torch").out != first.out
    )


def test_a_model_too_large_for_the_cache_says_so(trained, monkeypatch, caplog):
    monkeypatch.setattr("seamwise.cache.store.limit_bytes", lambda: 1000)
    assert nmt.Translator(trained).backend == "ctranslate2"
    assert "set SEAMWISE_CACHE_MB above 1" in caplog.text


def test_pytorch_takes_over_where_ctranslate2_cannot(copy, monkeypatch, caplog):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"activation_function": "mish"}))
    assert nmt.Translator(copy).backend == "torch" and "cannot convert" in caplog.text
    (copy / "config.json").write_text(json.dumps(config))
    wrong = "BartLoader", {"normalize_before": False, "normalize_embedding": False}
    wrong[1]["activation_function"] = "gelu"
    monkeypatch.setitem(ctranslate2_backend.LOADERS, "marian", wrong)
    with pytest.raises(SeamwiseError, match="would give other results"):
        nmt.Translator(copy, backend="ctranslate2")
    assert cache.info().entries == 0
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert nmt.Translator(copy).backend == "torch"
    with pytest.raises(SeamwiseError, match="pip install ctranslate2"):
        nmt.Translator(copy, backend="ctranslate2")


def test_a_gpu_that_ctranslate2_cannot_use_is_found_before_any_text(trained, monkeypatch, caplog):
    runtime = ctranslate2_backend.ctranslate2
    on_cpu = runtime.Translator

    def without_cublas(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    def opened(name, device, **options):
        broken = SimpleNamespace(translate_batch=without_cublas)
        return broken if device == "cuda" else on_cpu(name, device, **options)

    monkeypatch.setattr(runtime, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(runtime, "Translator", opened)
    monkeypatch.setattr("seamwise.train.loop.distributed.torch_device", lambda _: "cpu")
    with pytest.raises(SeamwiseError, match=r"cannot use the GPU: Library libcublas\.so\.12"):
        nmt.Translator(trained, backend="ctranslate2", device="cuda")
    assert nmt.Translator(trained, device="cuda").backend == "torch"
    assert "using PyTorch" in caplog.text


def test_lines_are_written_as_they_are_done(both, in_tmp_path, monkeypatch):
    Path("text").write_text("A cat.\n" * 5)
    seen, search = [], TorchBackend.search

    def watched(*arguments):
        seen.append(Path("out").read_text().count("\n"))
        return search(*arguments)

    monkeypatch.setattr(TorchBackend, "search", watched)
    monkeypatch.setattr("seamwise.nmt.translator.WINDOW_LINES", 2)
    assert both[0].translate_file("text", "out", beam=1).lines == 5
    assert seen == [0, 2, 4]


def test_standard_input_is_translated_as_it_arrives(both, in_tmp_path, monkeypatch):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

        def read1(self, size):
            seen.append(Path("out").read_text().count("\n"))
            return self.readline()

    seen = []
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(b"A cat.\nA dog.\n" + b"a " * 600)))
    with pytest.raises(SeamwiseError, match="standard input: line 3: too long"):
        both[1].translate_file("-", "out")
    assert seen == [0, 1, 2]
