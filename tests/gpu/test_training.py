"""PyTorch on a GPU, against the original tools' outputs and against the CPU."""

import copy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import seamwise
from seamwise.demo.audio import write_data, write_folder
from tests.caffe.support import assert_same, expected_of
from tests.skipping import for_each_case
from tests.train.padded.reference import RULES, batch_of, random_stack, random_utterances
from tests.train.support import RECURRENT, classifier, outputs_of, write_corpus, write_model
from tests.train.test_finetune import QUICK, accuracy_of, reported_accuracy
from tests.train.test_module_caffe import opened
from tests.train.test_module_kaldi import Case

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("in_tmp_path"),
]


@pytest.fixture
def without_tf32():
    """By default PyTorch's convolutions keep 10 bits of each factor."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("training", [False, True])
def test_a_stack_has_the_cpus_outputs_gradients_and_statistics(rule, training):
    for seed in range(10):
        stack = random_stack(seed, rule).train(training)
        batch, lengths = batch_of(random_utterances(stack))
        results = []
        for twin, device in ((copy.deepcopy(stack).cuda(), "cuda"), (stack, "cpu")):
            output = twin(given := batch.to(device).requires_grad_(), lengths)
            gradients = torch.autograd.grad(output.sin().sum(), [given, *twin.parameters()])
            results.append((output, gradients, twin.state_dict()))
        assert_close(*results, rtol=1e-8, atol=1e-9, check_device=False)


@for_each_case("kaldi/*/expected.ark", but=["xvector"])
def test_an_nnet3_module_gives_kaldis_archive(name, cases, without_tf32):
    case = Case(cases / "kaldi" / name)
    case.check(case.module().cuda(), case.folder / case.words[-1].removeprefix("ark:"))


@for_each_case("caffe/*/deploy.prototxt")
def test_a_caffe_module_gives_caffes_results(name, cases, without_tf32):
    expected = expected_of(cases / "caffe" / name)
    module, feeds = opened(cases / "caffe" / name)
    assert_same(outputs_of(module.cuda(), feeds), expected, 1e-4)


@pytest.mark.parametrize("config", [classifier(), RECURRENT], ids=["plain", "recurrent"])
def test_a_classifier_learns_and_the_cpu_confirms_its_accuracy(config, cli):
    write_model("model.raw", config)
    write_corpus()
    valid = write_corpus(10, "valid-")
    options = ["--valid-feats=ark:valid-feats.ark", "--valid-targets=ark:valid-labels.txt"]
    options += ["--epochs", 8, "--batch-size", 4, "--device", "cuda"]
    options += ["--extra-left-context=2", "--extra-right-context=1"] * (config == RECURRENT)
    done = cli(*QUICK, *options, "-o", "out.raw")
    accuracy = accuracy_of("out.raw", *valid)
    assert accuracy > 0.85
    assert reported_accuracy(done.out) == pytest.approx(accuracy, abs=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_model_folder_learns_a_new_voice(precision):
    write_folder(Path("model"))
    write_data(Path("child"))
    result = seamwise.load("model", device="cuda").finetune(
        "adapted", data="child", learning_rate=0.05, batch_size=4, precision=precision
    )
    assert result.after.wer < result.before.wer / 3
