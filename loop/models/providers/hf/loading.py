"""Finds a model on the Hub or in a folder, and loads it where it fits. No remote code is run."""

import hashlib
import json
import math
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from loop.errors import LoopError
from loop.installation import cache_folder
from loop.models.failures import quotable
from loop.models.providers.hf import arithmetic
from loop.models.providers.hf.label_tree import Chat, Choice, LabelTree
from loop.models.providers.hf.scoring import Scorer, checked_scorer, expected_scorer
from loop.outputs import ANYTHING, write_file

_SAMPLED_BLOCKS = 64
# Room for activations and the prefix's cache, beside the weights.
_OVERHEAD = 1.15
# A model with fewer parameters is too quick for a timing to mean anything.
_LEAST_TIMED = 20e6
# A model with more keeps its weights in 16 bits, if it came so, even when it computes in float32.
_MOST_WIDENED = 500e6
_PROBE = Choice(
    "", None, {"a": ["One of them"], "b": ["One more"], "c": ["The end"], "d": ["The one"]}
)


@dataclass
class Loaded:
    """A model in memory. Every session of the process shares it, and its encoded prefix."""

    model: Any
    scorer: Scorer
    plain_scorer: Scorer
    room: int
    """A pass holds at most so many tokens."""
    lock: threading.Lock = field(default_factory=threading.Lock)


_last_loaded: dict[tuple["Checkpoint", str], Loaded] = {}
_loading_lock = threading.Lock()


def find_checkpoint(name: str, revision: str | None) -> "Checkpoint":
    """Find a model's files. A revision on the Hub may be a branch or a tag, as well as a commit."""
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    _limit_threads()
    folder = Path(name).expanduser()
    with _explained(f"{name}@{revision}" if revision else name):
        if not folder.is_dir():
            config = transformers.utils.cached_file(name, "config.json", revision=revision)
            return _checkpoint(name, name, Path(config).parent.name)
        digest = _folder_revision(folder)
    if not digest.startswith(revision or ""):
        raise LoopError(
            f"hf:{name} is no longer revision {revision}: its files changed while it was being "
            "measured, or since. Put them back, or measure the model as it is now in a new run"
        )
    return _checkpoint(name, str(folder.resolve()), digest)


class Checkpoint:
    """A model's files. Its weights are loaded only when a row is not in the reply cache."""

    def __init__(self, name: str, source: str, revision: str) -> None:
        self.name, self._source, self.revision = name, source, revision
        self._options = {"revision": revision, "trust_remote_code": False}
        with _explained(name):
            self.config = transformers.AutoConfig.from_pretrained(source, **self._options)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, **self._options)
            if not self.tokenizer.chat_template:
                self.tokenizer.chat_template = self._json("chat_template.json").get("chat_template")
        if not self.tokenizer.chat_template:
            raise LoopError(
                f"hf:{name} has no chat template, so it is not a chat model. Choose one that is "
                "instruction-tuned, such as HuggingFaceTB/SmolLM3-3B"
            )
        with _explained(name):
            self.chat = Chat(self.tokenizer)
        self.settings = self.config.get_text_config()
        self.context: int | None = getattr(self.settings, "max_position_embeddings", None)
        self._is_quantized = bool(getattr(self.config, "quantization_config", None))

    @cached_property
    def shape(self) -> arithmetic.Shape:
        def size(name: str, default: int) -> int:
            found = getattr(self.settings, name, None)
            return found if isinstance(found, int) and found > 0 else default

        hidden, heads = (
            self._outline.get_input_embeddings().embedding_dim,
            size("num_attention_heads", 1),
        )
        return arithmetic.Shape(
            hidden,
            size("intermediate_size", 4 * hidden),
            heads,
            size("num_key_value_heads", heads),
            size("head_dim", hidden // heads),
        )

    @cached_property
    def scorer_kind(self) -> type[Scorer]:
        """The scorer that the architecture should allow, which is checked when it is loaded."""
        return expected_scorer(self._outline)

    @cached_property
    def weights_per_token(self) -> float:
        """Count the weights that a token is multiplied with, which are few of a mixture's."""
        names = ("num_local_experts", "num_experts", "n_routed_experts")
        experts = next(filter(None, (getattr(self.settings, name, 0) for name in names)), 1)
        share = min(1, (getattr(self.settings, "num_experts_per_tok", None) or 1) / experts)
        return sum(
            each.numel() * (share if ".experts." in name else 1)
            for name, each in self._outline.get_decoder().named_parameters()
            if "embed" not in name
        )

    def device(self, precision: str) -> str:
        """Name the device that computes in a precision. The kernels for int8 are a CPU's."""
        accelerator = torch.accelerator.current_accelerator(True)
        return accelerator.type if accelerator and precision != "int8" else "cpu"

    def room(self, precision: str) -> int:
        """Return the tokens in a pass. More would add attention between rows, which is masked."""
        if self.device(precision) != "cpu":
            return 2048
        return 512 if precision == "float32" else 256

    def best_precision(self) -> str:
        """Choose a precision by timing, and remember it so that noise cannot change the choice."""
        device = self.device("float32")
        machine = [device, platform.machine(), torch.backends.cpu.get_cpu_capability()]
        key = hashlib.sha256(json.dumps([self.name, self.revision, machine]).encode()).hexdigest()
        note, precisions = cache_folder() / "precisions" / key[:32], self._precisions(device)
        with suppress(OSError, ValueError):
            if (remembered := note.read_text()) in precisions:
                return remembered
        chosen = precisions[0]
        if self._outline.num_parameters() >= _LEAST_TIMED:
            # Free memory changes from hour to hour, so only the total decides.
            total = _memory(device)[1]
            fitting = [each for each in precisions if self.bytes_needed(each) <= total]
            fitting = fitting or [min(precisions, key=self.bytes_needed)]
            chosen = arithmetic.fastest_precision(fitting, self.shape, device)
        with suppress(OSError, LoopError):
            write_file(note, chosen, replaces=ANYTHING)
        return chosen

    def bytes_needed(self, precision: str) -> float:
        if self._is_quantized:
            return self._bytes_of_files() * _OVERHEAD
        modules = [*self._outline.modules()]
        total, size = self._outline.num_parameters(), self._loaded_as(precision).itemsize
        if arithmetic.dtype_of(precision) != torch.float32:
            return float(total * size * _OVERHEAD)
        linear = sum(x.weight.numel() for x in modules if type(x) is torch.nn.Linear)
        linear -= self._outline.get_output_embeddings().weight.numel()
        kept = {x.weight for x in modules if type(x) in (torch.nn.Linear, torch.nn.Embedding)}
        unwidened = sum(weight.numel() for weight in kept)
        saved = linear * (size - 1) if precision == "int8" else 0
        return float((unwidened * size - saved + (total - unwidened) * 4) * _OVERHEAD)

    def is_loaded(self, precision: str) -> bool:
        return (self, precision) in _last_loaded

    def load(self, precision: str) -> Loaded:
        """Load the model, or return it if it was the last that this process loaded."""
        with _loading_lock:
            if not self.is_loaded(precision):
                _last_loaded.clear()
                self._require_memory(precision)
                with _explained(self.name), torch.inference_mode():
                    _last_loaded[self, precision] = self._load(precision)
            return _last_loaded[self, precision]

    def _load(self, precision: str) -> Loaded:
        device = self.device(precision)
        options = self._options | {"dtype": self._loaded_as(precision)}
        if self._is_quantized:  # Such a model cannot be moved once it is loaded.
            model = self._loader.from_pretrained(self._source, device_map=device, **options)
        else:
            model = self._loader.from_pretrained(self._source, **options).to(device)
        head = arithmetic.convert_model(model.eval(), precision, self.shape)
        probe, is_exact = LabelTree(self.chat, [_PROBE]), precision == "float32"
        scorer = checked_scorer(self.scorer_kind, model, head, probe, is_exact=is_exact)
        return Loaded(model, scorer, Scorer(model, head), self.room(precision))

    @property
    def _loader(self) -> Any:
        """A chat model that also reads images may have no class for text alone."""
        if type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        return transformers.AutoModelForImageTextToText

    @cached_property
    def _outline(self) -> Any:
        """The model without its weights."""
        with _explained(self.name), torch.device("meta"):
            return self._loader.from_config(deepcopy(self.config), trust_remote_code=False)

    def _precisions(self, device: str) -> list[str]:
        """List the precisions worth timing on a device, with the most exact first."""
        is_older = device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        half = "float16" if is_older else "bfloat16"
        if self._is_quantized:
            return [half]
        return ["float32", half, "int8"] if device == "cpu" else ["float32", half]

    def _loaded_as(self, precision: str) -> Any:
        dtype, stored = arithmetic.dtype_of(precision), self.config.dtype
        stays_narrow = dtype == torch.float32 and stored in (torch.bfloat16, torch.float16)
        is_large = not self._is_quantized and self._outline.num_parameters() > _MOST_WIDENED
        return stored if stays_narrow and is_large else dtype

    def _require_memory(self, precision: str) -> None:
        device = self.device(precision)
        with _explained(self.name):
            needed, free = self.bytes_needed(precision), _memory(device)[0]
        if needed <= free:
            return
        smaller = [each for each in self._precisions(device) if self.bytes_needed(each) <= free]
        remedy = f"Use --precision {smaller[0]}" if smaller else "Choose a smaller model"
        raise LoopError(
            f"hf:{self.name} needs about {needed / 2**30:.1f} GiB of memory in {precision}, and "
            f"the {device} has {free / 2**30:.1f} GiB free. {remedy}, or serve a quantized one and "
            "use --model openai:ID --logprobs"
        )

    def _bytes_of_files(self) -> int:
        # The index of a model in several files gives their size before they are downloaded.
        if size := self._json("model.safetensors.index.json").get("metadata", {}).get("total_size"):
            return int(size)
        found = self._file("model.safetensors") or self._file("config.json") or Path()
        files = (path for path in found.parent.iterdir() if path.suffix in (".safetensors", ".bin"))
        return sum(path.stat().st_size for path in files)

    def _json(self, name: str) -> dict[str, Any]:
        return json.loads(path.read_bytes()) if (path := self._file(name)) else {}

    def _file(self, name: str) -> Path | None:
        try:
            return Path(transformers.utils.cached_file(self._source, name, revision=self.revision))
        except (OSError, TypeError):
            return None


_checkpoint = lru_cache(maxsize=4)(Checkpoint)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with a model's files into one line."""
    try:
        yield
    except LoopError:
        raise
    except Exception as error:  # transformers and the Hub's client raise errors of many types.
        if "trust_remote_code" in str(error):
            raise LoopError(
                f"hf:{name} needs code of its own, and remote code is never run here. "
                "Serve it yourself, and use --model openai:ID --logprobs"
            ) from None
        raise LoopError(f"cannot load hf:{name}: {quotable(str(error))}") from None


def _memory(device: str) -> tuple[int, int]:
    """Return the free and the total bytes of a device."""
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        return free + torch.cuda.memory_reserved() - torch.cuda.memory_allocated(), total
    memory = psutil.virtual_memory()
    return memory.available, memory.total


def _limit_threads() -> None:
    """Hold torch to a container's share of the processor, since it counts the host's cores."""
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(min(torch.get_num_threads(), math.ceil(quota / period)))


def _folder_revision(folder: Path) -> str:
    """Return a digest of a folder's small files, and of blocks from all through the large ones."""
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
