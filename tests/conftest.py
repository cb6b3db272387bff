"""Fixtures for the reference cases, the original tools and the command line."""

import gc
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from seamwise.cli.main import main
from tests.kaldi.support import read_archive
from tests.places import CAFFE, CASES, KALDI, ORACLES
from tests.recording import recorded
from tests.skipping import existing

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background jobs start with Ctrl-C ignored, and tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# With PyTorch and transformers imported, each full collection is slow.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def suite_cache(tmp_path_factory):
    """The user's own cache is never touched, not even by fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEAMWISE_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        patch.delenv("SEAMWISE_CACHE_MB", raising=False)
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def cache_folder(suite_cache):
    """Each test starts with an empty cache, so that none is answered by another's work."""
    with (
        tempfile.TemporaryDirectory(dir=suite_cache) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SEAMWISE_CACHE_DIR", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def cases():
    return existing(CASES, "the reference cases")


@pytest.fixture(scope="session")
def kaldi():
    """Run a shell line with real Kaldi's programs on the path, and return its standard output."""
    programs = existing(KALDI, "Kaldi")
    path = f"{os.environ['PATH']}{os.pathsep}{programs}"
    environment = {**os.environ, "PATH": path, "OPENBLAS_NUM_THREADS": "1"}

    def run(line, cwd=None):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], cwd=cwd, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout

    return run


@pytest.fixture
def kaldi_archive(request):
    """The entries of the `archive` that a shell line writes: from real Kaldi, or as recorded."""

    def run(line, archive):
        def compute():
            request.getfixturevalue("kaldi")(line, archive.parent)
            return read_archive(archive)

        name = f"kaldi/{request.node.name.removeprefix('test_')}-{archive.stem}"
        return recorded(name, KALDI, compute)

    return run


@pytest.fixture(scope="session")
def caffe_python():
    """The Python 3.6 that can import real Caffe."""
    return existing(CAFFE, "Caffe")


@pytest.fixture(scope="session")
def vosk_folder():
    return existing(ORACLES / "vosk/vosk_model_ko/model", "the Vosk model")


@pytest.fixture
def cli(capfd):
    """Run `seamwise ARGUMENTS` in this process, and check its exit status."""

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        captured = capfd.readouterr()
        assert (stop.value.code or 0) == status, captured.err
        return captured

    return run


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()
