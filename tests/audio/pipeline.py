"""Kaldi's programs for a folder in Vosk's layout, and ways to compare with them."""

import shutil

import numpy as np

from seamwise.kaldi.io.reader import Reader
from seamwise.kaldi.io.tables import read_table

IVECTOR_FILES = {
    "splice-config": "splice.conf",
    "cmvn-config": "online_cmvn.conf",
    "lda-matrix": "final.mat",
    "global-cmvn-stats": "global_cmvn.stats",
    "diag-ubm": "final.dubm",
    "ivector-extractor": "final.ie",
}
ONLINE = "--online-ivectors=ark:ivectors.ark --online-ivector-period=10"


def ivector_options(folder):
    return [f"--{option}={folder}/ivector/{name}" for option, name in IVECTOR_FILES.items()]


def feature_command(folder, wav, kind="mfcc"):
    config = f"--config={folder}/conf/{kind}.conf"
    return f"compute-{kind}-feats {config} --dither=0 'scp:echo a {wav}|' ark:feats.ark"


def ivector_command(folder, options="--max-count=100"):
    files = " ".join(ivector_options(folder))
    tables = "'ark:echo a a|' ark:feats.ark ark:ivectors.ark"
    return f"ivector-extract-online2 {files} {options} {tables}"


def network_command(folder, options=ONLINE, output="ark:output.ark"):
    tables = f"{folder}/am/final.mdl ark:feats.ark {output}"
    return f"nnet3-compute --use-gpu=no --frame-subsampling-factor=3 {options} {tables}"


def three_programs(folder, wav):
    return (
        f"{feature_command(folder, wav)} && {ivector_command(folder)} && {network_command(folder)}"
    )


def read_archive(path):
    return dict(read_table(f"ark:{path}", Reader.matrix))


def error(ours, theirs):
    """The largest difference, as a share of the largest magnitude. Ours has a batch axis."""
    assert ours.shape == (1, *theirs.shape)
    return np.abs(ours[0] - theirs).max() / np.abs(theirs).max()


def streamed(stream, blocks):
    pieces = [*map(stream.push, blocks), stream.finish()]
    return {name: np.concatenate([piece[name] for piece in pieces], axis=1) for name in pieces[0]}


def as_online_folder(folder, recorded_root, online=(), extractor=("--max-count=100",)):
    """Rearrange a Vosk folder as Kaldi's prepare_online_decoding.sh would, at `recorded_root`."""
    shutil.move(folder / "am/final.mdl", folder)
    (folder / "conf/model.conf").unlink()
    (folder / "frame_subsampling_factor").write_text("3\n")
    lines = [*ivector_options(recorded_root), "--max-remembered-frames=1000", *extractor]
    (folder / "conf/ivector_extractor.conf").write_text("\n".join(lines) + "\n")
    lines = [
        "--feature-type=mfcc",
        f"--mfcc-config={recorded_root}/conf/mfcc.conf",
        f"--ivector-extraction-config={recorded_root}/conf/ivector_extractor.conf",
        "--endpoint.silence-phones=1:2",
        *online,
    ]
    (folder / "conf/online.conf").write_text("\n".join(lines) + "\n")


def passing_through(dim):
    """The config of a network without i-vectors that takes `dim` features."""
    return (
        f"input-node name=input dim={dim}\n"
        f"component name=a type=AffineComponent input-dim={2 * dim} output-dim=6\n"
        "component-node name=a component=a input=Append(Offset(input, -2), Offset(input, 4))\n"
        "output-node name=output input=a\n"
    )
