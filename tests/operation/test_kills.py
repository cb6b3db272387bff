"""A command that is killed leaves no partial output under its name, and loses nothing."""

from itertools import count
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

import numpy as np
import onnx
import pytest
import soundfile

import seamwise
from seamwise import SeamwiseError, files
from seamwise.demo import audio
from seamwise.kaldi.io.tables import write_table
from tests.hard_inputs.every_component import config_with
from tests.kaldi.support import archive_bytes, features, write_model
from tests.operation import killing

SMALL_CNN = """<ir_version: 10, opset_import: ["": 18]>
cnn (float[1, 1, 8, 8] x) => (float[1, 1, 8, 8] y) <float[1, 1, 1, 1] w = {2}> {y = Conv(x, w)}"""
COMMANDS = [
    "convert net.raw -o {}/a.onnx",
    "run net.raw feats.npz -o {}/a.npz",
    "nnet3-compute net.raw ark:feats.ark ark,scp:{0}/a.ark,{0}/a.scp",
    "run net.raw feats.npz --calibration feats.npz -o {}/a.npz",
    "nnet3-copy net.raw {}/a.raw",
    "features vosk a.wav -o {}/a.npz",
    "transcribe vosk a.wav -o {}/a.json",
    "fit cnn.onnx --target am5728 -o {}/folder",
    "subword train text --vocab-size 25 -o {}/a.model",
    "subword sample spm.model text -o {}/a.txt",
    "subword shards spm.model text -n 2 --alpha 0.2 -o {}/folder",
]
each_signal = pytest.mark.parametrize("number", [SIGKILL, SIGTERM], ids=["SIGKILL", "SIGTERM"])


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_inputs():
    write_model(Path("net.raw"), config_with(["Tdnn"]))
    np.savez("feats.npz", input=features(1, 20, 12))
    Path("feats.ark").write_bytes(archive_bytes({key: features(20, 12) for key in "ab"}))
    audio.write_folder(Path("vosk"))
    soundfile.write("a.wav", audio.vowels(0.3), audio.RATE)
    onnx.save(onnx.parser.parse_model(SMALL_CNN), "cnn.onnx")
    Path("text").write_text("".join(f"line {number} of the text\n" for number in range(50)))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_command_leaves_the_earlier_output(command, cli, in_tmp_path, tmp_path):
    write_inputs()
    if "spm.model" in command:
        cli("subword", "train", "text", "--vocab-size", 25, "-o", "spm.model")
    (out := tmp_path / "out").mkdir()
    arguments = [word.format(out) for word in command.split()]
    cli(*arguments)
    for name, data in contents(out).items():  # So that it differs from what is written next.
        (out / name).write_bytes(data + b"\n")
    earlier = contents(out)
    assert earlier
    kill = killing.command_killed_while_writing
    status = killing.exit_status(kill, arguments, str(out), SIGTERM)
    if command.startswith("subword train"):  # It stops at once, without tidying up.
        assert status == -SIGTERM
    else:
        assert status == 128 + SIGTERM
        assert contents(out) == earlier
    assert killing.exit_status(kill, arguments, str(out), SIGKILL) == -SIGKILL
    assert {n: data for n, data in contents(out).items() if not n.startswith(".part")} == earlier


@each_signal
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_earlier_or_new_at_every_moment(tmp_path, number, can_exchange):
    mine = {"notes": b"mine", "more/notes": b"mine"}
    earlier, new = ({"marker": data, "part": data, **mine} for data in (b"earlier", b"new"))
    for step in count():
        folder = tmp_path / str(step) / "folder"
        (folder / "more").mkdir(parents=True)
        for name, data in earlier.items():
            (folder / name).write_bytes(data)
        status = killing.exit_status(killing.folder_killed_at, step, folder, number, can_exchange)
        if status == 0:
            break
        assert status in (-SIGKILL, 128 + SIGTERM)
        exchanges = can_exchange and files._exchange_at_once(folder.parent, folder.parent)
        if number == SIGKILL and not exchanges and not folder.exists():
            (folder,) = folder.parent.glob(".earlier-*")
        assert contents(folder) in (earlier, new), step
    assert step > 5
    assert contents(folder) == new
    assert list(folder.parent.iterdir()) == [folder]


@each_signal
def test_a_script_file_never_stands_beside_another_archive(tmp_path, number):
    for step in count():
        (folder := tmp_path / str(step)).mkdir()
        wspecifier = f"ark,scp:{folder}/a.ark,{folder}/a.scp"
        with write_table(wspecifier) as write:
            write("earlier", np.zeros(2))
        earlier = contents(folder)
        status = killing.exit_status(killing.table_killed_at, step, wspecifier, number)
        found = contents(folder)
        if "a.scp" in found:
            key, place = found["a.scp"].split()
            assert found["a.ark"][: int(place.rpartition(b":")[2])] == key + b" ", step
        if number == SIGTERM:
            assert found.keys() == {"a.ark", "a.scp"}, step
        if not found.get("a.scp", b"").startswith(b"new"):
            assert set(earlier.values()) <= set(found.values()), step
        if status == 0:
            break
    assert step > 5
    assert found.keys() == {"a.ark", "a.scp"} and found["a.scp"].startswith(b"new")


def test_a_script_in_a_pipe_comes_after_its_archive(in_tmp_path):
    with write_table("ark,scp:a.ark,| read line; cp a.ark seen.ark; cat > /dev/null") as write:
        for key in range(5000):  # More than any buffer holds.
            write(f"key{key}", np.ones(1))
    assert Path("seen.ark").read_bytes() == Path("a.ark").read_bytes()


def test_the_working_directory_is_not_replaced(in_tmp_path):
    refused = pytest.raises(SeamwiseError, match="working directory")
    with refused, files.atomic_folder(".", marker="marker"):
        pass


@pytest.mark.parametrize(
    ("number", "status", "left"), [(SIGKILL, -SIGKILL, ["compiled/.partial"]), (SIGINT, 130, [])]
)
def test_a_kill_while_the_cache_is_filled_costs_only_time(
    number, status, left, cli, in_tmp_path, tmp_path, cache_folder
):
    write_inputs()
    run = ["run", str(tmp_path / "net.raw"), str(tmp_path / "feats.npz"), "-o"]
    arguments = [*run, str(tmp_path / "killed.npz")]
    assert killing.exit_status(killing.cache_killed, arguments, str(cache_folder), number) == status
    assert [name.split("-")[0] for name in contents(cache_folder)] == left
    cli(*run, "a.npz")
    expected = seamwise.load("net.raw", cache=False).run(np.load("feats.npz"))["output"]
    np.testing.assert_array_equal(np.load("a.npz")["output"], expected)
    cli("cache", "clear")
    assert not contents(cache_folder)
