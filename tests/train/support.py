"""Small nnet3 models and corpora."""

from pathlib import Path

import numpy as np
import torch

from seamwise.kaldi.io.reader import Reader
from seamwise.kaldi.io.tables import read_table, write_table
from seamwise.kaldi.nnet.config import apply_config
from seamwise.kaldi.nnet.model_file import write_network
from seamwise.kaldi.nnet.network import Network


def node(name, kind, source, settings):
    return (
        f"component name={name} type={kind}Component {settings}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def classifier(
    first_input="Append(Offset(input, -2), input, Offset(input, 1))", dim=12, last="LogSoftmax"
):
    """From 4 features to 3 classes."""
    return (
        "input-node name=input dim=4\n"
        + "input-node name=ivector dim=2\n" * ("ivector" in first_input)
        + node("one.affine", "Affine", first_input, f"input-dim={dim} output-dim=8")
        + node("one.relu", "RectifiedLinear", "one.affine", "dim=8")
        + node("one.norm", "BatchNorm", "one.relu", "dim=8")
        + node("drop", "GeneralDropout", "one.norm", "dim=8 dropout-proportion=0.1")
        + node("two", "Affine", "drop", "input-dim=8 output-dim=3")
        + node("last", last, "two", "dim=3")
        + "output-node name=output input=last\n"
    )


RECURRENT = (
    "input-node name=input dim=4\n"
    + node(
        "gates", "Affine", "Append(input, IfDefined(Offset(m, -2)))", "input-dim=7 output-dim=12"
    )
    + node("cell", "LstmNonlinearity", "Append(gates, IfDefined(Offset(c, -2)))", "cell-dim=3")
    + "dim-range-node name=c input-node=cell dim-offset=0 dim=3\n"
    + "dim-range-node name=m input-node=cell dim-offset=3 dim=3\n"
    + node("back", "Affine", "Append(m, IfDefined(Offset(back, 1)))", "input-dim=6 output-dim=3")
    + "output-node name=output input=back\n"
)


def write_model(path, config):
    write_network(apply_config(Network(), enumerate(config.splitlines(), 1)), Path(path))
    return path


def write_arrays(path, arrays):
    with write_table(f"ark:{path}") as write:
        for key, array in arrays.items():
            write(key, np.asarray(array, np.float32))


def write_labels(path, labels):
    Path(path).write_text("".join(f"{k} {' '.join(map(str, v))}\n" for k, v in labels.items()))


def read_arrays(path, read=Reader.matrix):
    return dict(read_table(f"ark:{path}", read))


def write_corpus(count=24, prefix=""):
    """feats.ark and labels.txt, where a frame's label is the largest of its first three values."""
    random = np.random.default_rng(count)
    feats = {f"{prefix}u{n}": random.normal(size=(random.integers(5, 60), 4)) for n in range(count)}
    labels = {key: features[:, :3].argmax(1) for key, features in feats.items()}
    write_arrays(f"{prefix}feats.ark", feats)
    write_labels(f"{prefix}labels.txt", labels)
    return feats, labels


def train_a_little(module, feeds):
    """Three steps that move every weight, and leave the module in eval mode."""
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(module.train().parameters(), 1e-4)
    for _ in range(3):
        optimizer.zero_grad()
        sum(
            (output * torch.randn_like(output)).sum() for output in module(feeds).values()
        ).backward()
        optimizer.step()
    return module.eval()


@torch.no_grad()
def outputs_of(module, feeds):
    return {name: output.cpu().numpy() for name, output in module(feeds).items()}
