import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seamwise
from seamwise.kaldi.nnet.model_file import read_network
from seamwise.train.loop import Loop
from tests.train.support import (
    RECURRENT,
    classifier,
    node,
    read_arrays,
    write_arrays,
    write_corpus,
    write_labels,
    write_model,
)

COMMAND = ["finetune", "model.raw", "--feats", "ark:feats.ark", "--targets", "ark:labels.txt"]
QUICK = [*COMMAND, "--threads", "1", "--learning-rate", "0.05", "--batch-size", "8"]
WITH_IVECTOR = classifier("Append(input, ReplaceIndex(ivector, t, 0))", 6)


@pytest.fixture(autouse=True)
def corpus(in_tmp_path):
    write_model("model.raw", classifier())
    return write_corpus()


def reported_accuracy(text):
    return float(re.search(r"frame accuracy ([\d.]+)%", text)[1]) / 100


def accuracy_of(path, feats, labels, subsampling=1):
    model = seamwise.load(path, subsampling=subsampling, threads=1)
    guesses = [model.run({"input": x[None]})["output"][0].argmax(1) for x in feats.values()]
    truth = [row[::subsampling] for row in labels.values()]
    return np.mean(np.concatenate(guesses) == np.concatenate(truth))


@pytest.mark.parametrize(
    ("config", "subsampling"),
    [(classifier(), 1), (classifier(), 3), (classifier(last="Softmax"), 1), (RECURRENT, 1)],
    ids=["plain", "subsampled", "probabilities", "recurrent"],
)
def test_a_new_model_learns_and_reports_its_true_accuracy(config, subsampling, cli):
    write_model("model.raw", config)
    valid = write_corpus(10, "valid-")
    options = ["--valid-feats=ark:valid-feats.ark", "--valid-targets=ark:valid-labels.txt"]
    options += ["--subsampling", subsampling, "--epochs", 8, "--batch-size", 4]
    options += ["--extra-left-context=2", "--extra-right-context=1"] * (config == RECURRENT)
    done = cli(*QUICK, *options, "-o", "out.raw")
    accuracy = accuracy_of("out.raw", *valid, subsampling)
    assert accuracy > 0.85
    assert reported_accuracy(done.out) == pytest.approx(accuracy, abs=1e-4)
    assert "warning" not in done.err
    assert not Path("out.raw.checkpoint").exists()


def test_real_kaldi_uses_the_statistics_of_a_briefly_trained_new_model(cli, kaldi, corpus):
    Path("net.config").write_text(classifier())
    kaldi("nnet3-init net.config model.raw")
    cli(*QUICK, "--epochs", 1, "--hold-out", 0, "-o", "out.raw")
    kaldi("nnet3-compute out.raw ark:feats.ark ark:out.ark")
    features, model = (
        corpus[0]["u0"][None],
        seamwise.load("out.raw", outputs=["output", "one.norm"]),
    )
    assert_allclose(
        read_arrays("out.ark")["u0"], model.run({"input": features})["output"][0], atol=1e-4
    )
    normalised = model.run({"input": np.concatenate(list(corpus[0].values()))[None]})["one.norm"]
    assert abs(normalised.mean(1)).max() < 0.1


@pytest.mark.parametrize("kind", ["utterance", "speaker", "online"])
def test_ivectors_reach_the_model(kind, cli, corpus):
    feats, _ = corpus
    classes = {key: number % 2 for number, key in enumerate(feats)}
    write_model("model.raw", WITH_IVECTOR)
    write_labels("labels.txt", {key: [classes[key]] * len(x) for key, x in feats.items()})
    vectors = {key: np.eye(2)[label] for key, label in classes.items()}
    options = ["--ivectors", "ark:ivectors.ark"]
    if kind == "speaker":
        vectors, options = {"0": [1, 0], "1": [0, 1]}, [*options, "--utt2spk", "ark:utt2spk"]
        write_labels("utt2spk", {key: [label] for key, label in classes.items()})
    if kind == "online":
        vectors, options[0] = {key: [x] * 6 for key, x in vectors.items()}, "--online-ivectors"
    write_arrays("ivectors.ark", vectors)
    done = cli(*QUICK, *options, "--hold-out", 6, "--epochs", 5, "-o", "out.raw")
    assert reported_accuracy(done.out) > 0.95


def test_frozen_and_fixed_layers_stay_as_they_are(cli):
    cli(*QUICK, "--epochs", 1, "-o", "model.raw")
    cli(*QUICK, "--epochs", 1, "--freeze", "on*", "-o", "frozen.raw")
    write_model(
        "fixed.raw", classifier().replace("output-dim=3", "output-dim=3 learning-rate-factor=0")
    )
    cli("finetune", "fixed.raw", *QUICK[2:], "--epochs", 1, "-o", "fixed-out.raw")

    def moved(*paths):
        old, new = (read_network(Path(path)).components for path in paths)
        return {k for k in old for tag in old[k].fields if np.any(old[k][tag] != new[k][tag])}

    assert moved("model.raw", "frozen.raw") == {"two"}
    assert moved("fixed.raw", "fixed-out.raw") == {"one.affine", "one.norm"}


@pytest.mark.parametrize("killed_at", [3, 11, 15])
def test_a_killed_run_keeps_its_input_and_resumes_to_the_same_model(killed_at, cli, monkeypatch):
    options = [*QUICK, "--epochs", 3, "--chunk", 16, "--save-every", 2]
    cli(*options, "-o", "whole.raw")
    original, update = Path("model.raw").read_bytes(), Loop.update

    def failing(loop, *arguments, **keywords):
        if loop.updates == killed_at:
            raise SystemExit(137)
        return update(loop, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "update", failing)
        cli(*options, "-o", "model.raw", status=137)
    assert Path("model.raw").read_bytes() == original
    assert "--seed was 0" in cli(*options, "--seed", 1, "-o", "model.raw", status=2).err
    assert "resuming" in cli(*options, "-o", "model.raw").err
    assert Path("model.raw").read_bytes() == Path("whole.raw").read_bytes()


def test_a_diverged_run_keeps_its_input(cli):
    original = Path("model.raw").read_bytes()
    assert "diverged" in cli(*COMMAND, "--learning-rate", 1e6, "-o", "model.raw", status=2).err
    assert Path("model.raw").read_bytes() == original


@pytest.mark.parametrize("count", [1, 2])
def test_a_launchers_processes_train_and_validate_together(count):
    valid = write_corpus(9, "valid-")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "seamwise"]
    options = ["--valid-feats=ark:valid-feats.ark", "--valid-targets=ark:valid-labels.txt"]
    done = subprocess.run(
        [*launcher, *QUICK, *options, "-o", "out.raw"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("accuracy") == 1 and "Warning" not in done.stderr
    assert (
        0.85
        < reported_accuracy(done.stdout)
        == pytest.approx(accuracy_of("out.raw", *valid), abs=1e-4)
    )


def test_every_bad_utterance_is_reported_by_key(cli, corpus):
    feats, labels = corpus
    labels["u1"] = labels["u1"][:-1]
    labels["u2"][4], labels["u3"][0] = 3, -1
    del labels["u4"]
    feats["u5"][0, 0] = np.nan
    feats["u6"] = feats["u6"][:, :3]
    write_arrays("feats.ark", feats)
    write_labels("labels.txt", labels)
    message = cli(*QUICK, "-o", "out.raw", status=2).err
    assert f"u1: has {len(labels['u1'])} labels for {len(feats['u1'])} frames" in message
    assert "u2: label 3 at frame 4 is out of range" in message
    assert "u3: label -1 at frame 0" in message
    assert "u4: has no labels" in message
    assert "u5: its features hold NaN" in message
    assert "u6: its features have dimension 3, but 4" in message
    assert not list(Path().glob("*out*"))


def test_missing_utterances_can_be_left_out(cli, corpus):
    _, labels = corpus
    labels["stranger"] = labels.pop("u4")
    write_labels("labels.txt", labels)
    message = cli(*QUICK, "--skip-missing", "--epochs", 1, "-o", "out.raw").err
    assert "u4: has no labels" in message
    assert "stranger: has labels, but no features" in message


def test_a_chain_model_gets_a_warning(cli):
    write_model("model.raw", classifier() + "output-node name=output-xent input=last")
    assert "is a chain model" in cli(*QUICK, "--epochs", 1, "-o", "out.raw").err


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (WITH_IVECTOR, [], "takes i-vectors"),
        (classifier(), ["--ivectors", "ark:x"], "takes no i-vectors"),
        (classifier(), ["--freeze", "three"], "matches no layer; layers: one"),
        (classifier(), ["--freeze", "*"], "no weight is left"),
        (classifier(), ["--hold-out", 24], "leaves none"),
        (classifier(), ["--feats", "feats.ark"], "is not a specifier"),
        (classifier(), ["--valid-targets", "ark:x"], "goes with --valid-feats"),
        (classifier(), ["-o", "absent/out.raw"], "does not exist"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_requests_are_refused(config, options, message, cli):
    write_model("model.raw", config)
    assert message in cli(*QUICK, "-o", "out.raw", *options, status=2).err


def digits_config():
    """Four convolutions, padded in frequency, that see 61 frames."""
    config, source = (
        "input-node name=input dim=40\n" + node("norm", "BatchNorm", "input", "dim=40"),
        "norm",
    )
    for n, (inputs, outputs) in enumerate([(1, 16), (16, 32), (32, 32), (32, 64)]):
        bins, spacing = -(-40 // 2**n), 2 ** (n + 1)
        shape = f"num-filters-in={inputs} num-filters-out={outputs} height-in={bins} "
        shape += f"height-out={-(-bins // 2)} height-subsample-out=2 height-offsets=-1,0,1 "
        shape += f"time-offsets={-spacing},0,{spacing}"
        dim = -(-bins // 2) * outputs
        config += node(f"conv{n}", "TimeHeightConvolution", source, shape)
        config += node(f"relu{n}", "RectifiedLinear", f"conv{n}", f"dim={dim}")
        config += node(
            source := f"norm{n}", "BatchNorm", f"relu{n}", f"dim={dim} block-dim={outputs}"
        )
    config += node("final", "Affine", source, f"input-dim={dim} output-dim=10 bias-stddev=0")
    return (
        config
        + node("log", "LogSoftmax", "final", "dim=10")
        + "output-node name=output input=log\n"
    )


def test_a_padded_cnn_learns_the_spoken_digits(cli, cases, kaldi):
    speech = cases / "speech"
    Path("net.config").write_text(digits_config())
    kaldi("nnet3-init --srand=1 net.config model.raw")
    data = ["--feats", f"ark:{speech}/train.ark", "--targets", f"ark:{speech}/train.targets.txt"]
    cli("finetune", "model.raw", *data, "--epochs", 2, "--threads", 1, "-o", "out.raw")
    kaldi(f"nnet3-compute --frames-per-chunk=1000 out.raw ark:{speech}/test.ark ark:out.ark")
    right = [
        scores.sum(0).argmax() == int(key[0]) for key, scores in read_arrays("out.ark").items()
    ]
    assert len(right) == 300
    assert np.mean(right) >= 0.95


def test_the_python_call_returns_the_score_of_the_model_that_it_wrote(corpus):
    tables = dict(feats="ark:feats.ark", targets="ark:labels.txt", valid_feats="ark:feats.ark")
    model = seamwise.load("model.raw", threads=1)
    result = model.finetune("out.raw", **tables, epochs=1, freeze="one")
    assert result.path == Path("out.raw")
    assert result.score.accuracy == pytest.approx(accuracy_of("out.raw", *corpus))
    with pytest.raises(seamwise.SeamwiseError, match="`epochs` must be from 1 to"):
        model.finetune("out.raw", **tables, epochs=0)
    with pytest.raises(seamwise.SeamwiseError, match="`freeze='none'` matches no layer"):
        model.finetune("out.raw", **tables, freeze=["none"])


@pytest.mark.parametrize("output", ["feats.ark", "labels.txt", "valid.scp", "valid.mat"])
def test_the_data_is_not_overwritten(cli, output):
    Path("valid.mat").write_text("[ 1 2 3 4 ]\n")
    Path("valid.scp").write_text("u valid.mat\n")
    before = Path(output).read_bytes()
    done = cli(*QUICK, "--valid-feats", "scp:valid.scp", "-o", output, status=2)
    assert "would overwrite the input" in done.err
    assert Path(output).read_bytes() == before
