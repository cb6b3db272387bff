"""Does sampling help a translation model, and does training wait for it?

    python -m benchmarks.nmt                              # waiting: about a minute
    python -m benchmarks.nmt experiment --folder DIR      # about 90 minutes on two cores

The experiment resumes when run again, and leaves its tables in DIR/result.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

from benchmarks.measure import hardware, print_table
from seamwise.subword import read_lines
from tests.places import CASES

MULTI30K = CASES / "text/multi30k"
TEST_SETS = {
    "Multi30k test2016 (in domain)": MULTI30K / "test2016",
    "MSCOCO captions (another source)": MULTI30K / "test2017-mscoco",
    "NTREX news (out of domain)": CASES / "text/ntrex/news",
}
ARMS = {"best path": "none", "sampled": "both"}
# German to English. Both arms share these, which were chosen on the validation set.
PAIRS, UPDATES = 5000, 7000
SHARED = ["--size", "tiny", "--dropout", "0.2", "--learning-rate", "3e-3", "--patience", "0"]
QUICK_LINES = 8


def seamwise(*arguments, log):
    command = [sys.executable, "-m", "seamwise", *map(str, arguments), "--threads", "1"]
    with log.open("a") as file:
        done = subprocess.run(command, stdout=file, stderr=file)
    if done.returncode:
        sys.exit(log.read_text()[-2000:])


def first_lines(stem, count, folder):
    """Copies of the start of a German and an English file."""
    copies = []
    for language in ("de", "en"):
        copies.append(folder / f"{stem.name}.{language}")
        lines = islice(read_lines(f"{stem}.{language}.gz"), count)
        text = "".join(f"{line}\n" for line in lines).encode()
        if not copies[-1].exists() or copies[-1].read_bytes() != text:
            copies[-1].write_bytes(text)
    return copies


def data_options(folder, pairs, valid_pairs):
    source, target = first_lines(MULTI30K / "train", pairs, folder)
    valid_source, valid_target = first_lines(MULTI30K / "val", valid_pairs, folder)
    training = ["--source", source, "--target", target]
    return [*training, "--valid-source", valid_source, "--valid-target", valid_target]


def metrics(model):
    return json.loads((model / "metrics.json").read_text())


def waiting_share(validations):
    waited = sum(validation["data_wait_seconds"] for validation in validations)
    return f"{waited / sum(validation['train_seconds'] for validation in validations):.2%}"


def waiting(folder, quick):
    data = data_options(folder, 100 if quick else 2000, QUICK_LINES)
    model = folder / "waiting"
    seamwise("nmt", "train", *data, "--epochs", 2 if quick else 4, "-o", model, log=folder / "log")
    epochs = metrics(model)["validations"]
    parts = {"first epoch (loads the kernels, cold cache)": epochs[:1], "later epochs": epochs[1:]}
    rows = [
        [
            name,
            round(sum(e["target_tokens"] for e in part) / sum(e["train_seconds"] for e in part)),
            waiting_share(part),
        ]
        for name, part in parts.items()
    ]
    header = ["tiny model, one thread", "target tokens a second", "waiting for data (aim: 2%)"]
    print_table("Time that training waits for sampled batches", header, rows)


def run_arm(folder, sample, options, test_files):
    model, log = folder / sample, folder / f"{sample}.log"
    seamwise("nmt", "train", *options, "--sample", sample, "-o", model, log=log)
    outputs = []
    for source, _ in test_files:
        outputs.append(folder / f"{source.stem}.{sample}.out")
        weights = model / "model.safetensors"
        if not outputs[-1].exists() or outputs[-1].stat().st_mtime < weights.stat().st_mtime:
            seamwise("nmt", "translate", model, source, "-o", outputs[-1], log=log)
    return outputs


def compared(name, outputs, reference):
    """Rows for BLEU and chrF, with the p-value of sacrebleu's paired bootstrap."""
    from sacrebleu.metrics import BLEU, CHRF
    from sacrebleu.significance import PairedTest

    systems = [(arm, list(read_lines(path))) for arm, path in zip(ARMS, outputs, strict=True)]
    references = [list(read_lines(reference))]
    scorers = {"BLEU": BLEU(references=references), "chrF": CHRF(references=references)}
    _, results = PairedTest(systems, scorers, None, test_type="bs", n_samples=1000)()
    del results["System"]
    for metric, (plain, sampled) in results.items():
        scores = f"{plain.score:.2f}", f"{sampled.score:.2f}", f"{sampled.score - plain.score:+.2f}"
        yield [name, metric, *scores, f"{sampled.p_value:.3f}"]


def course(arm, model):
    record = metrics(model)
    validations = record["validations"]
    kept = next(each for each in validations if each["update"] == record["best_update"])
    last = validations[-1]
    scores = f"{kept['loss']:.3f}", f"{kept['bleu']:.2f}"
    return [arm, last["update"], last["epoch"], kept["update"], *scores, waiting_share(validations)]


def experiment(folder, quick):
    pairs, updates, lines = (100, 4, QUICK_LINES) if quick else (PAIRS, UPDATES, None)
    test_files = [first_lines(stem, lines, folder) for stem in TEST_SETS.values()]
    options = [*data_options(folder, pairs, lines), *SHARED, "--max-updates", updates]
    options += ["--valid-every", 250]
    with ThreadPoolExecutor(len(ARMS)) as pool:
        arms = [pool.submit(run_arm, folder, s, options, test_files) for s in ARMS.values()]
    outputs = zip(*(arm.result() for arm in arms), strict=True)
    rows = [
        row
        for name, both, (_, reference) in zip(TEST_SETS, outputs, test_files, strict=True)
        for row in compared(name, both, reference)
    ]
    courses = [course(arm, folder / sample) for arm, sample in ARMS.items()]
    with (folder / "result.md").open("w") as file, redirect_stdout(file):
        title = f"German to English, {pairs} pairs of Multi30k, {updates} updates, beam 5"
        print_table(title, ["test set", "score", *ARMS, "gain", "p (paired bootstrap)"], rows)
        header = ["arm", "updates", "epochs", "kept update", "validation loss", "validation BLEU"]
        print_table("The two runs", [*header, "waiting for data"], courses)
    print((folder / "result.md").read_text())


def main():
    sections = {"waiting": waiting, "experiment": experiment}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("section", nargs="?", choices=sections, default="waiting")
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    parser.add_argument("--quick", action="store_true", help="a tiny run, to see that it works")
    asked = parser.parse_args()
    if not MULTI30K.exists():
        print(f"skipped: Multi30k not found at {MULTI30K}")
        return
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        folder = asked.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        sections[asked.section](folder, asked.quick)


if __name__ == "__main__":
    main()
