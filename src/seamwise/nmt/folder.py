"""A model's folder, given by path or by its name on the hub. Nothing here loads PyTorch."""

import json
import re
from dataclasses import dataclass
from os.path import getmtime
from pathlib import Path
from typing import Any

from seamwise.errors import SeamwiseError
from seamwise.files import PathLike
from seamwise.nmt.quiet import gist

CONFIG, WEIGHTS = "config.json", "model.safetensors"
MARIAN_FILES = ("source.spm", "target.spm", "vocab.json")
# For models with relative positions, such as T5, which have no limit of their own.
DEFAULT_POSITIONS = 1024
_PATTERNS = ("*.json", "*.spm", "*.model", "merges.txt", "vocab.txt", "model*.safetensors")
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class ModelFolder:
    """`config` holds config.json, and what generation_config.json adds to it."""

    name: str
    path: Path
    config: dict[str, Any]

    @classmethod
    def of(cls, model: PathLike) -> "ModelFolder":
        name, path = str(model), Path(model)
        if not path.exists() and _HUB_NAME.fullmatch(path.as_posix()):
            path = _downloaded(path.as_posix())
        if not path.is_dir():
            raise SeamwiseError(f"{name}: no such folder")
        folder = cls(name, path, {})
        if not folder.weights and any(path.glob("pytorch_model*.bin*")):
            raise _pickle_error(name)
        folder.require(CONFIG, *[WEIGHTS] * (not folder.weights))
        try:
            for file in filter(Path.exists, (path / "generation_config.json", path / CONFIG)):
                stated = json.loads(file.read_bytes())
                folder.config.update({k: v for k, v in stated.items() if v is not None})
        except (ValueError, AttributeError) as error:
            raise SeamwiseError(f"{name}: cannot read the model: {gist(error)}") from None
        if not folder.config.get("is_encoder_decoder", "decoder_start_token_id" in folder.config):
            raise SeamwiseError(f"{name}: is a {folder.kind} model, not a sequence-to-sequence one")
        return folder

    @property
    def kind(self) -> str:
        return str(self.config.get("model_type"))

    @property
    def positions(self) -> int:
        return int(self.config.get("max_position_embeddings", DEFAULT_POSITIONS))

    @property
    def weights(self) -> list[Path]:
        whole = self.path / WEIGHTS
        return [whole] if whole.is_file() else sorted(self.path.glob("model-*.safetensors"))

    @property
    def network_files(self) -> list[Path]:
        return [self.path / CONFIG, *self.weights]

    @property
    def files(self) -> list[Path]:
        """All that may belong to the model or its tokenizer."""
        return [file for pattern in _PATTERNS for file in self.path.glob(pattern)]

    def require(self, *names: str) -> None:
        if missing := [name for name in names if not (self.path / name).is_file()]:
            raise SeamwiseError(f"{self.name}: holds no trained model: {missing[0]} is missing")


def _downloaded(name: str) -> Path:
    import huggingface_hub as hub

    def fetch(revision: str | None) -> Path:
        patterns = {"allow_patterns": list(_PATTERNS), "ignore_patterns": ["*/*"]}
        return Path(hub.snapshot_download(name, revision=revision, **patterns))  # type: ignore[call-overload]

    def convert(main: Path) -> Path | None:
        """Older models hold a pickle, and the hub's own converter offers a pull request."""
        try:
            offers = hub.get_repo_discussions(name, author="SFconvertbot", discussion_status="open")
            revision = next((x.git_reference for x in offers if x.is_pull_request), None)
        except Exception:  # Without a network, one that was fetched before lies beside `main`.
            if earlier := list(main.parent.glob("*/model*.safetensors")):
                return max(earlier, key=getmtime).parent
            raise
        return fetch(revision) if revision else None

    try:
        if any((path := fetch(None)).glob("model*.safetensors")):
            return path
        converted = convert(path)
    except Exception as error:  # The client's failures have no common type.
        raise SeamwiseError(f"{name}: no such folder, and as a hub name: {gist(error)}") from None
    if converted is None:
        raise _pickle_error(name)
    return converted


def _pickle_error(name: str) -> SeamwiseError:
    return SeamwiseError(
        f"{name}: its weights are a pickle, which can run code. If you trust it, convert it in "
        "Python: X.from_pretrained(model).save_pretrained(folder), where X is "
        "AutoModelForSeq2SeqLM and then AutoTokenizer"
    )
