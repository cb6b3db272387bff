"""The configs in docs/nnet3-padding.md do in real Kaldi what the page says."""

import re

import numpy as np
import pytest

from tests.kaldi.support import archive_bytes, features, read_archive
from tests.places import ROOT

CONFIGS = re.findall(r"```config\n(.*?)```", (ROOT / "docs/nnet3-padding.md").read_text(), re.S)


@pytest.mark.parametrize(("number", "mode"), [(0, "edge"), (1, "constant"), (2, "constant")])
def test_dimensions_and_padding(number, mode, in_tmp_path, kaldi):
    (in_tmp_path / "x.config").write_text(CONFIGS[number])
    x = features(20, 40)
    entries = {"x": x, "padded": np.pad(x, [(1, 1), (0, 0)], mode), "half": x[:10]}
    (in_tmp_path / "x.ark").write_bytes(archive_bytes(entries))
    kaldi("nnet3-init x.config x.raw && nnet3-compute x.raw ark:x.ark ark:whole.ark")
    kaldi("nnet3-compute --frames-per-chunk=10 x.raw ark:x.ark ark:chunks.ark")
    whole, chunks = (
        read_archive(in_tmp_path / "whole.ark"),
        read_archive(in_tmp_path / "chunks.ark"),
    )
    assert whole["x"].shape == (20, 40 if number == 2 else 40 * 8)
    np.testing.assert_allclose(whole["x"], whole["padded"][1:-1], atol=1e-5)
    first_chunk = whole["x"][:10] if mode == "edge" else whole["half"]
    np.testing.assert_allclose(chunks["x"][:10], first_chunk, atol=1e-5)
