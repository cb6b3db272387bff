"""A full disk, a closed pipe or a signal ends in one line, and leaves the earlier output."""

import io
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import seamwise
from seamwise import SeamwiseError, audio, files, jit
from seamwise.demo.voice import spoken
from seamwise.kaldi.io.reader import Reader
from seamwise.kaldi.io.tables import read_table, write_table
from tests.operation.test_kills import contents
from tests.vision.reference import save_model

pytestmark = pytest.mark.usefixtures("inputs")

COMMANDS = [
    "transcribe vosk speech -o out/a.json --threads 2",
    "transcribe vosk speech/0.wav -o out/a.json",
    "align vosk speech --text text --format textgrid -o out",
    "simulate fitted pictures -o out/a.npz",
    "simulate fitted pictures --html out/a.html",
    "fit caffe/net.prototxt --weights caffe/net.caffemodel --target am5728 -o out/fitted",
    *(f"run picture.onnx pictures -o out/{name}" for name in ("a.npz", "a.csv", "a.bin", "")),
    "run picture.onnx pictures/0.png --tile 8x8 -o out/a.png",
    "run passes.onnx large.npy --tile 150x150 -o out/a.npy",
    "run sound.onnx speech/0.wav -o out/a.flac",
    "run net.raw ark:feats.ark -o ark,scp:out/a.ark,out/a.scp",
    "features vosk speech -o ark:out/a.ark --ivectors ark:out/b.ark",
    "transcribe vosk speech/0.wav --calibration typical.npz -o out/a.json",
    "roi pictures --roi 8,6,0 --size 10x10 -o out/a.png",
]


@contextmanager
def files_of_at_most(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def started(line, code="", **options):
    program = f"{code}\nfrom seamwise.cli.main import main\nmain()"
    command = [sys.executable, "-c", program, *shlex.split(line)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def ending(process):
    message = process.communicate(timeout=120)[1]
    return process.returncode, message


def ending_at_a_closed_pipe(line):
    reader, writer = os.pipe()
    os.close(reader)
    process = started(line, stdout=writer)
    os.close(writer)
    return ending(process)


@pytest.mark.parametrize("line", COMMANDS)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_output(line, cli):
    cli(*line.split())
    for name, data in contents(Path("out")).items():  # So that it differs from what comes next.
        Path("out", name).write_bytes(data + b"\n")
    earlier = contents(Path("out"))
    assert earlier

    with files_of_at_most(150):
        message = cli(*line.split(), status=2).err
    assert message.startswith("error: out") and message.endswith(": File too large\n")
    assert message.count("\n") == 1 and contents(Path("out")) == earlier

    def interrupted(file, data):
        patch.undo()
        signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files._PlacedFile, "write", interrupted)
        assert cli(*line.split(), status=130).err == "stopped by Ctrl-C\n"
    assert contents(Path("out")) == earlier


def test_a_full_disk_is_not_blamed_on_the_file_that_is_copied():
    full = pytest.raises(OSError, match="File too large")
    with files_of_at_most(150), full as failure, files.atomic_folder("new", marker="") as scratch:
        shutil.copyfile("large.npy", scratch / "copy")
    assert failure.value.filename == "new"


def test_a_full_temporary_folder_is_not_blamed_on_the_output(cli):
    line = "run passes.onnx large.npy --tile 70x90 --memory-mb 1 -o out/a.bin"
    with files_of_at_most(1 << 16):
        message = cli(*line.split(), status=2).err
    assert message == f"error: {tempfile.gettempdir()}: File too large\n"


def test_caches_that_cannot_be_written_cost_only_time(cache_folder, tmp_path, monkeypatch):
    Path("doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    feeds = {"input": np.ones((1, 20, 12), np.float32)}
    expected = seamwise.load("net.raw", cache=False).run(feeds)["output"]
    with files_of_at_most(20):
        doubled = jit.kernel(__import__("doubling").double)(21)
        result = seamwise.load("net.raw").run(feeds)["output"]
    assert doubled == 42 and not contents(cache_folder)
    np.testing.assert_array_equal(result, expected)
    monkeypatch.delenv("SEAMWISE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "text"))  # A file stops even root.
    np.testing.assert_array_equal(seamwise.load("net.raw").run(feeds)["output"], expected)
    assert seamwise.cache.clear().entries == 0


def test_a_refused_write_names_the_output_and_a_private_file_stays_private():
    with pytest.raises(OSError) as refusal, files.atomic_file("/proc/a.npz"):
        pass
    assert refusal.value.filename == "/proc/a.npz"
    Path("text").chmod(0o600)
    with files.atomic_file("text"):
        pass
    assert Path("text").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "line",
    [
        "wer text text",
        "nnet3-compute net.raw ark:feats.ark ark:-",
        "cache clear",
        "add-words vosk lexicon -o out/new",
    ],
)
def test_a_closed_pipe_ends_a_command_quietly(line):
    assert ending_at_a_closed_pipe(line) == (141, "")


def test_a_closed_pipe_after_calibrating_adds_no_message():
    status, log = ending_at_a_closed_pipe("transcribe vosk speech --calibration typical.npz")
    assert status == 141 and re.fullmatch("calibrated on .*\n", log)


def test_closed_standard_streams():
    process = started("wer text text", preexec_fn=lambda: os.close(1))
    assert ending(process) == (2, "error: standard output: Bad file descriptor\n")
    process = started("run picture.onnx pictures -o out/a.npz", preexec_fn=lambda: os.close(2))
    assert ending(process) == (0, "") and len(np.load("out/a.npz")["names"]) == 3


def test_a_command_that_dies_or_stops_reading_is_named():
    for command, cause in [("kill -9 $$", "signal 9"), ("exit 137", "137")]:
        with pytest.raises(SeamwiseError, match=rf"failed \({cause}\)"):
            list(read_table(f"ark:cat feats.ark; {command} |", Reader.matrix))
    deaf = pytest.raises(SeamwiseError, match="the command 'true' stopped reading")
    with deaf, write_table("ark:| true") as write:
        write("a", np.ones(1 << 20))


@pytest.mark.parametrize(("number", "name"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGHUP, "SIGHUP")])
def test_a_signal_stops_a_network_that_would_run_for_hours(number, name):
    save_model(
        "endless.onnx",
        """g (float[1,1,h,w] x) => (float[] y) <int64 turns = {1000000000000}> {
        y = Loop(turns, , x) <body = turn (int64 i, bool on, float[] a) => (bool go, float[] b)
        { go = Identity(on)  b = Sin(a) }> }""",
    )
    code = """import signal, seamwise, onnxruntime
from seamwise.cli import stopping
stopping._SECONDS_TO_UNWIND, run = 0.1, onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *given: (print(flush=True), run(*given))
signal.signal(signal.SIGHUP, signal.SIG_DFL)"""
    line = "run endless.onnx large.npy -o out/a.npz --threads 1"
    process = started(line, code, stdout=subprocess.PIPE)
    try:
        process.stdout.readline()
        time.sleep(0.1)
        assert contents(Path("out"))
        process.send_signal(number)
        status = -number if name == "Ctrl-C" else 128 + number
        assert ending(process) == (status, f"stopped by {name}\n")
    finally:
        process.kill()
    assert not contents(Path("out"))


def test_ctrl_c_in_the_midst_of_live_audio_keeps_its_words(monkeypatch):
    class Microphone(io.BytesIO):
        def seekable(self):
            return False

    def interrupt_once(guess):
        if guess == "oh wow":
            signal.raise_signal(signal.SIGINT)

    samples = np.concatenate([spoken("oh wow"), np.zeros(16000, "i2"), spoken("why")])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Microphone(samples.tobytes())))
    audio.transcribe(seamwise.load("vosk"), "-", "out/a.txt", on_partial=interrupt_once)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert Path("out/a.txt").read_text() == "oh wow\n"


@pytest.mark.parametrize(
    "line",
    ["nnet3-copy net.raw a.conf", "nnet3-compute net.raw ark:feats.ark ark,scp:a.ark,a.conf"],
)
def test_a_config_file_is_an_input(line, cli):
    Path("a.conf").write_text("--verbose=1\n")
    assert (
        "would overwrite the input a.conf" in cli(*line.split(), "--config=a.conf", status=255).err
    )
    assert Path("a.conf").read_text() == "--verbose=1\n"
