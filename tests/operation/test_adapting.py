"""`add-words` and `finetune --data` under faults, and data folders as people make them."""

import os
import shutil
import signal
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.operation import killing
from tests.operation.test_faults import ending_at_a_closed_pipe, files_of_at_most
from tests.operation.test_kills import contents

pytestmark = pytest.mark.usefixtures("inputs")

TUNE = ("finetune", "vosk", "--data", "data", "--epochs", 1, "--no-augment", "--threads", 1)
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the train extra")
ADD = ("add-words", "vosk", "lexicon")


def test_new_words_on_a_full_disk_or_killed_leave_the_earlier_folder(cli):
    cli(*ADD, "-o", "out/new")
    Path("out/new/am/final.mdl").write_text("earlier")
    earlier = contents(out := Path("out").resolve())
    for size in (150, Path("vosk/am/final.mdl").stat().st_size - 1):
        with files_of_at_most(size):
            assert cli(*ADD, "-o", "out/new", status=2).err == "error: out/new: File too large\n"
        assert contents(out) == earlier
    arguments = [ADD[0], *(str(Path(x).resolve()) for x in ADD[1:]), "-o", str(out / "new")]
    kill = killing.command_killed_while_writing
    assert killing.exit_status(kill, arguments, str(out), signal.SIGINT) == 130
    assert contents(out) == earlier
    assert killing.exit_status(kill, arguments, str(out), signal.SIGKILL) == -signal.SIGKILL
    assert {n: data for n, data in contents(out).items() if not n.startswith(".part")} == earlier


@needs_torch
def test_training_outlives_a_full_disk_or_ctrl_c_at_its_end(cli, monkeypatch):
    cli(*TUNE, "-o", "unbroken")
    shutil.copytree("unbroken", "out/new")
    Path("out/new/am/final.mdl").write_text("earlier")
    earlier, copy = contents(Path("out/new")), shutil.copyfile

    def on_a_full_disk(*files):
        with files_of_at_most(10):
            copy(*files)

    for fault, status, message in (
        (on_a_full_disk, 2, "error: out/new: File too large\n"),
        (lambda *_: signal.raise_signal(signal.SIGINT), 130, "stopped by Ctrl-C\n"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfile", fault)
            assert cli(*TUNE, "-o", "out/new", status=status).err.endswith(message)
        assert contents(Path("out/new")) == earlier
    assert "resuming after update 1" in cli(*TUNE, "-o", "out/new").err
    assert contents(Path("out/new")) == contents(Path("unbroken"))
    assert list(Path("out").iterdir()) == [Path("out/new")]
    with files_of_at_most(150):  # The features are the first to need room.
        message = cli(*TUNE, "-o", "out/new", status=2).err
    assert message == f"error: {tempfile.gettempdir()}: File too large\n"


@needs_torch
def test_training_into_a_closed_pipe_still_writes_its_model():
    status, log = ending_at_a_closed_pipe(" ".join(map(str, [*TUNE, "-o", "out/new"])))
    assert status == 141 and "error" not in log.lower().replace("word error", "")
    assert list(Path("out").iterdir()) == [Path("out/new")]
    assert contents(Path("out/new")).keys() >= contents(Path("vosk")).keys()


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("data/wav.scp", "0 0.wav", "", "0.wav: No such file or directory (a relative path starts"),
        ("data/wav.scp", "\n", "", "data/wav.scp: holds no recordings"),
        ("phrases", "\ufeff\r\n", "--phrases phrases", "error: phrases: is empty"),
        ("notes", "", "--data data/wav.scp", "wav.scp: is no folder"),
        ("notes", "", "-o notes/new", "notes is a file"),
        ("valid/wav.scp", "0 /absent.wav", "--valid-data valid", "validation: every recording"),
    ],
)
@needs_torch
def test_a_mistake_is_named(name, content, options, message, cli):
    Path("valid").mkdir()
    Path("valid/text").write_text("0 oh")
    Path(name).write_text(content, "utf-8")
    assert message in cli(*TUNE, "-o", "out/new", *options.split(), status=2).err
    assert not list(Path("out").iterdir())


@needs_torch
def test_a_read_only_place_is_refused_before_any_work(cli, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "out")  # Even for root.
    expected = f"error: out/a/b: cannot be written, since {Path('out').resolve()} is read-only\n"
    assert cli(*TUNE, "-o", "out/a/b", status=2).err == expected


@needs_torch
def test_utterances_without_a_speaker_are_named(cli):
    Path("data/utt2spk").write_text("1 voice\n")
    assert "a speaker of its own: 0, 2\n" in cli(*TUNE, "-o", "out/new").err
