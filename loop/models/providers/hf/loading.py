"""Finds a model on the Hub or in a folder, and loads it where it fits. No remote code is run."""

import hashlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from loop.errors import LoopError
from loop.models.failures import quotable

_SAMPLED_BLOCKS = 64
# Room for activations and the prefix's cache, beside the weights.
_OVERHEAD = 1.15


class Checkpoint:
    """A model's files. Its weights are loaded only when a row is not in the reply cache."""

    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        self.name = name
        folder = Path(name).expanduser()
        self._source = str(folder) if folder.is_dir() else name
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(
                self._source, trust_remote_code=False
            )
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._source, trust_remote_code=False
            )
            self.revision = _folder_revision(folder) if folder.is_dir() else _hub_revision(name)
        if not self.tokenizer.chat_template:
            raise LoopError(
                f"hf:{name} has no chat template, so it is not a chat model. Choose one that is "
                "instruction-tuned, such as HuggingFaceTB/SmolLM3-3B"
            )
        self.context: int | None = getattr(
            self.config.get_text_config(), "max_position_embeddings", None
        )
        self.device = torch.accelerator.current_accelerator(True) or torch.device("cpu")

    @cached_property
    def parameters(self) -> int:
        with self._loading(), torch.device("meta"):
            outline = transformers.AutoModelForCausalLM.from_config(
                self.config, trust_remote_code=False
            )
        return int(outline.num_parameters())

    @cached_property
    def dtype(self) -> Any:
        """bfloat16 is slow on a processor that has no instructions for it."""
        if self.device.type != "cpu":
            is_older = self.device.type == "cuda" and not torch.cuda.is_bf16_supported()
            return torch.float16 if is_older else torch.bfloat16
        has_tiles = getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)()
        is_large = self.parameters > 10**9
        fits = self._bytes(torch.float32) <= psutil.virtual_memory().available
        return torch.float32 if fits and not (has_tiles and is_large) else torch.bfloat16

    @cached_property
    def model(self) -> Any:
        if model := _loaded(self._source, self.revision):
            return model[0]
        needed, free = self._bytes(self.dtype), self._free_bytes()
        if needed > free:
            raise LoopError(
                f"hf:{self.name} needs about {needed / 2**30:.1f} GiB of memory, and the "
                f"{self.device.type} has {free / 2**30:.1f} GiB free. Choose a smaller model, or "
                "serve a quantized one and use --model openai:ID --logprobs"
            )
        with self._loading():
            loaded = transformers.AutoModelForCausalLM.from_pretrained(
                self._source, dtype=self.dtype, trust_remote_code=False
            )
            _loaded(self._source, self.revision).append(loaded.to(self.device).eval())
        return loaded

    def seconds_per_token(self) -> float:
        """From the speed of one product of matrices here, at two operations a parameter."""
        size, best = 1024, float("inf")
        matrix = torch.ones(size, size, dtype=self.dtype, device=self.device)
        for _ in range(4):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            best = min(best, time.perf_counter() - started)
        return self.parameters * best / size**3

    def _bytes(self, dtype: Any) -> float:
        return float(self.parameters * dtype.itemsize * _OVERHEAD)

    def _free_bytes(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info()[0])
        return psutil.virtual_memory().available

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # transformers and the Hub's client raise errors of many types.
            if "trust_remote_code" in str(error):
                raise LoopError(
                    f"hf:{self.name} needs code of its own, and remote code is never run here. "
                    "Serve it yourself, and use --model openai:ID --logprobs"
                ) from None
            raise LoopError(f"cannot load hf:{self.name}: {quotable(str(error))}") from None


@lru_cache(maxsize=1)
def _loaded(source: str, revision: str) -> list[Any]:
    """Holds the last model that was loaded, for the next session in this process."""
    return []


def _hub_revision(name: str) -> str:
    """The commit whose snapshot the Hub's client has put in its cache."""
    return Path(transformers.utils.cached_file(name, "config.json")).parent.name


def _folder_revision(folder: Path) -> str:
    """A digest of the small files, and of blocks from all through the large ones."""
    digest = hashlib.sha256()
    kinds = (".json", ".jinja", ".safetensors", ".bin", ".model", ".txt")
    for path in sorted(path for path in folder.iterdir() if path.suffix in kinds):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for start in range(0, size, max(2**18, size // _SAMPLED_BLOCKS)):
                file.seek(start)
                digest.update(file.read(2**18))
    return digest.hexdigest()[:40]
