import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seamwise import SeamwiseError, nmt
from seamwise.nmt import run
from tests.nmt.architectures import TASKS, write_model


def lines(path):
    return Path(path).read_text().splitlines()


@pytest.fixture(scope="module")
def pretrained(example, tmp_path_factory):
    root, texts = tmp_path_factory.mktemp("hub"), [example / "valid.en", example / "valid.de"]
    return lambda kind: (
        root / kind if (root / kind).exists() else write_model(kind, texts, root / kind)
    )


@pytest.fixture
def fed(monkeypatch):
    """Grows by the (source, labels) of each pair that is trained on."""
    pairs, logits = [], run.teacher_forced_logits

    def watched(model, start, source, labels):
        rows = zip(source, labels, strict=True)
        pairs.extend(tuple(side[side >= 0].tolist() for side in row) for row in rows)
        return logits(model, start, source, labels)

    monkeypatch.setattr(run, "teacher_forced_logits", watched)
    monkeypatch.setattr("seamwise.nmt.history._draw", lambda *arguments: None)
    return pairs


def flags(task):
    return [word for name, value in task.items() for word in (f"--{name.replace('_', '-')}", value)]


def encoded(folder, task, stem, **options):
    languages = {"src_lang": task.get("source_language"), "tgt_lang": task.get("target_language")}
    tokenizer = AutoTokenizer.from_pretrained(folder, **{k: v for k, v in languages.items() if v})
    sources = [task.get("prefix", "") + line for line in lines(f"{stem}.en")]
    return tokenizer, tokenizer(sources, text_target=lines(f"{stem}.de"), **options)


@pytest.mark.parametrize("kind", TASKS)
def test_a_pretrained_model_is_tuned_on_its_own_ids_and_translates(cli, few, fed, pretrained, kind):
    folder, task = pretrained(kind), TASKS[kind]
    command = [*few, "--from", folder, *flags(task), "--epochs", 1, "--batch-tokens", 3000]
    cli(*command, "--sample", "none", "-o", "best")
    tokenizer, expected = encoded(folder, task, "a")
    # The first mBART's labels end with the language, which is never predicted in translation.
    labels = [row[:-1] if kind == "mbart" else row for row in expected.labels]
    best = sorted(zip(expected.input_ids, labels, strict=True))
    assert sorted(fed) == best

    def texts(pairs):
        return sorted([tokenizer.decode(side) for side in pair] for pair in pairs)

    fed.clear()
    cli(*command, "-o", "m")
    assert texts(fed) == texts(best)
    for side in (0, 1):
        assert len({tuple(p[side]) for p in fed} & {tuple(p[side]) for p in best}) < 50

    # The result needs no options, here or in plain transformers.
    model = AutoModelForSeq2SeqLM.from_pretrained("m")
    saved_task = {"prefix": f"{model.config.prefix} "} if "prefix" in task else {}
    assert encoded("m", saved_task, "a")[1] == expected
    _, batch = encoded("m", saved_task, "v", padding=True, return_tensors="pt")
    batch["labels"][batch.labels == tokenizer.pad_token_id] = -100
    losses = torch.nn.functional.cross_entropy(
        model(**batch).logits.mT, batch.labels, reduction="none"
    )
    counted = (batch.labels >= 0) & (
        batch.labels != (expected.labels[0][-1] if kind == "mbart" else -1)
    )
    [validation] = json.loads(Path("m/metrics.json").read_text())["validations"]
    assert validation["loss"] == pytest.approx(losses[counted].mean().item(), abs=1e-4)

    sources = ["A cat.", "The old dog finds a key."]
    on_torch, converted = (nmt.Translator("m", backend=name) for name in ("torch", "ctranslate2"))
    assert on_torch.translate(sources, beam=3) == converted.translate(sources, beam=3)
    inputs = tokenizer(task.get("prefix", "") + sources[0], return_tensors="pt")
    limit = (
        3 * inputs.input_ids.shape[1]
        + 20
        + bool(model.generation_config.forced_bos_token_id is not None)
    )
    found = model.generate(**inputs, num_beams=1, max_new_tokens=limit, forced_eos_token_id=None)
    known = [number for number in found[0].tolist() if number in tokenizer.get_vocab().values()]
    greedy = " ".join(tokenizer.decode(known, skip_special_tokens=True).splitlines()).strip()
    assert on_torch.translate(sources[:1], beam=1) == [greedy] != [""]
    assert converted.translate(sources[:1], beam=1) == [greedy]


@pytest.mark.parametrize(
    ("kind", "task", "message"),
    [
        ("mbart50", {}, "translates into many languages; give `target_language`"),
        ("mbart50", {"target_language": "DE"}, "has no language DE; give .*, such as de_DE$"),
        ("nllb", {"source_language": "fr", "target_language": "deu_Latn"}, "such as fra_Latn"),
        ("t5", {"target_language": "de"}, "has no language codes"),
    ],
)
def test_languages_are_checked(pretrained, kind, task, message):
    with pytest.raises(SeamwiseError, match=message):
        nmt.Translator(pretrained(kind), **task)


def test_a_model_without_its_tokenizer_or_a_decoder_is_refused(pretrained, tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_bytes((pretrained("t5") / name).read_bytes())
    with pytest.raises(SeamwiseError, match=r"tokenizer\.json is missing"):
        nmt.Translator(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(SeamwiseError, match="is a bert model, not a sequence-to-sequence one"):
        nmt.Translator(tmp_path)


def test_a_hub_name_gives_safetensors_or_is_refused(pretrained, in_tmp_path, monkeypatch):
    folders = {("a/new", None): pretrained("t5"), ("a/old", "refs/pr/4"): pretrained("t5")}
    for name in ("old", "pickle"):
        folders[f"a/{name}", None] = Path(name, "snapshots/main")
        folders[f"a/{name}", None].mkdir(parents=True)
    offer = SimpleNamespace(is_pull_request=True, git_reference="refs/pr/4")
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, revision, **_: folders[name, revision]
    )
    monkeypatch.setattr(
        "huggingface_hub.get_repo_discussions", lambda name, **_: [offer] * (name == "a/old")
    )
    new, old = (nmt.Translator(name, backend="torch") for name in ("a/new", "a/old"))
    assert new.translate(["A"], beam=1) == old.translate(["A"], beam=1)
    for name, message in (("a/pickle", "are a pickle"), ("typo", "no such folder, and as a hub")):
        with pytest.raises(SeamwiseError, match=message):
            nmt.Translator(name)
    shutil.copytree(pretrained("t5"), "old/snapshots/converted")
    monkeypatch.setattr("huggingface_hub.get_repo_discussions", None)  # As without a network.
    offline = nmt.Translator("a/old", backend="torch")
    assert offline.translate(["A"], beam=1) == new.translate(["A"], beam=1)


@pytest.mark.parametrize("kind", ["mbart", "mbart50", "nllb", "m2m100"])
def test_the_source_is_not_taken_for_english(pretrained, tmp_path, kind):
    folder = shutil.copytree(pretrained(kind), tmp_path / "m")
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"src_lang": None}))
    with pytest.raises(SeamwiseError, match="from many languages; give `source_language`"):
        nmt.Translator(folder, target_language=TASKS[kind]["target_language"])
