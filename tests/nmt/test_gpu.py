"""Training and translating on a GPU."""

import json
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import sacrebleu
import torch

from seamwise import nmt
from tests.nmt import watched
from tests.nmt.architectures import TASKS, write_model
from tests.nmt.test_backends import ODD
from tests.nmt.test_pretrained import flags
from tests.nmt.test_training import lines, validations

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:Recommended"),
]


def losses(folder):
    return [each["loss"] for each in validations(folder)]


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_a_model_learns_and_the_cpu_confirms_it(
    example, learning, precision, tmp_path, monkeypatch
):
    watched.shrink(monkeypatch)
    nmt.train(replace(learning, device="cuda", precision=precision), tmp_path / "m")
    found = nmt.Translator(tmp_path / "m", backend="torch").translate(lines(example / "test.en"))
    assert sacrebleu.corpus_bleu(found, [lines(example / "test.de")]).score > 60


@pytest.mark.parametrize("backend", ["torch", "auto"])
@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 5}, {"beam": 2, "segmentations": 4}])
def test_translations_are_the_cpus(example, trained, backend, search):
    sources = [*ODD, *lines(example / "test.en")[:30]]
    on_gpu = nmt.Translator(trained, backend=backend, device="cuda")
    on_cpu = nmt.Translator(trained, backend="torch")
    assert on_gpu.translate(sources, **search) == on_cpu.translate(sources, **search)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_stopped_run_draws_the_same_dropout(cli, few, monkeypatch, precision):
    command = [*few, "--epochs", 2, "--warmup", 5, "--device", "cuda", "--precision", precision]
    cli(*command, "-o", "whole")
    with monkeypatch.context() as patch:
        watched.watch(patch, lambda rows: signal.raise_signal(signal.SIGTERM))
        for _ in range(3):
            cli(*command, "-o", "m", status=143)
    cli(*command, "-o", "m")
    assert losses("m") == pytest.approx(losses("whole"), abs=1e-4)


def test_a_run_moves_between_the_gpu_and_the_cpu(cli, few):
    for epochs, device in enumerate(["cuda", "cpu", "cuda"], 1):
        cli(*few, "--epochs", epochs, "--warmup", 5, "--device", device, "-o", "m")
    first, second, third = losses("m")
    assert first > second > third


def test_torchrun_starts_a_process_for_each_gpu(few):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=gpu", *place]
    options = ["--epochs", "1", "--device", "cuda", "-o", "m"]
    done = subprocess.run(
        [*launcher, watched.__file__, "n", "0", *few, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    batches = [batch for notes in Path().glob("n.*") for batch in json.loads(notes.read_text())]
    assert sum(map(len, batches)) == 100


@pytest.mark.parametrize("kind", TASKS)
def test_a_pretrained_model_is_tuned_and_translates(cli, few, example, kind):
    folder = write_model(kind, [example / "valid.en", example / "valid.de"], Path("hub").resolve())
    cli(*few, "--from", folder, *flags(TASKS[kind]), "--epochs", 1, "--device", "cuda", "-o", "m")
    on_gpu, on_cpu = (nmt.Translator("m", backend="torch", device=x) for x in ("cuda", "cpu"))
    sources = ["A cat.", "The old dog finds a key."]
    assert on_gpu.translate(sources, beam=3) == on_cpu.translate(sources, beam=3)
