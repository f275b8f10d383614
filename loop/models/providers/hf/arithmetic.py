"""Computes a model's matrix products in each precision, with the fastest of torch's kernels.

No list of a processor's features says which kernel is fastest, or even right. So the candidates
are checked and timed here, on a matrix of the model's own shape.
"""

import ctypes
import math
import mmap
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from loop.errors import LoopError

Product = Callable[[Tensor, Tensor], Tensor]
# It takes int8 weights and a scale for each of their rows, and returns their product with an input.
IntegerKernel = Callable[[Tensor, Tensor], Callable[[Tensor], Tensor]]

# Weights are widened or quantized so many rows at a time, which keeps the work in the cache.
_TILE_ROWS = 512
_ROTATION_SIZE = 16
_MOST_PACKERS = 4
_SAME_INPUT = ({"q_proj", "k_proj", "v_proj"}, {"gate_proj", "up_proj"})

_TIMED_TOKENS, _SCREENED_TOKENS, _TIMED_KEYS, _MOST_TIMED_WEIGHTS = 256, 8, 512, 2**22
_LEAST_TURNS, _MOST_TURNS = 3, 6
# A build of torch that lacks a kernel raises one of these.
_MISSING_KERNEL = (RuntimeError, AttributeError, TypeError)
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.02, "float16": 0.02, "int8": 0.04}
# A less exact precision must be this much faster. Between equally exact kernels, only noise counts.
_WORTH_A_PRECISION, _WORTH_A_KERNEL = 1.5, 1.15


class Shape(NamedTuple):
    """The sizes of a model's layers, which decide the speed of a kernel."""

    hidden: int
    intermediate: int
    heads: int
    key_heads: int
    head_size: int


def dtype_of(precision: str) -> Any:
    """Return the type of the values that pass between a model's layers."""
    return torch.float32 if precision == "int8" else getattr(torch, precision)


def _onednn_product(inputs: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")


class _Linear(nn.Module):  # type: ignore[misc]
    """Stands in for an `nn.Linear`, with float32 inputs and outputs."""

    def __init__(self, linear: Any) -> None:
        super().__init__()
        self.out_features, self.in_features = linear.weight.shape
        self.bias = None if linear.bias is None else linear.bias.detach().float()
        self._device = linear.weight.device

    @cached_property
    def weight(self) -> Tensor:
        """The matrix in float32, for the few architectures that use it without calling a layer."""
        return self._product(torch.eye(self.in_features, device=self._device)).T

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._product(inputs).view(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs.add_(self.bias)

    def _product(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError


class Float32Linear(_Linear):
    """Computes in float32, and leaves weights that are stored in 16 bits at that size."""

    def __init__(self, linear: Any, product: Product = nn.functional.linear) -> None:
        super().__init__(linear)
        self._stored, self._multiply = linear.weight.detach(), product

    def _product(self, inputs: Tensor) -> Tensor:
        inputs = inputs.reshape(-1, self.in_features)
        if self._stored.dtype == torch.float32:
            return self._multiply(inputs, self._stored)
        tiles = self._stored.split(_TILE_ROWS)
        return torch.cat([self._multiply(inputs, tile.float()) for tile in tiles], dim=1)


class OutputLayer(nn.Module):  # type: ignore[misc]
    """A model's last layer. While `vocabulary` is set, it gives only those tokens' logits."""

    def __init__(self, linear: Any, dtype: Any) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight.detach(), linear.bias
        self.vocabulary: list[int] | None = None
        self._whole = Float32Linear(linear) if dtype == torch.float32 else linear

    def forward(self, inputs: Tensor) -> Tensor:
        if self.vocabulary is None:
            return self._whole(inputs.float() if isinstance(self._whole, _Linear) else inputs)
        # In 16 bits, a logit of 30 would be rounded to an eighth.
        bias = None if self.bias is None else self.bias[self.vocabulary].float()
        return nn.functional.linear(inputs.float(), self.weight[self.vocabulary].float(), bias)


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))


def _rotated(rows: Tensor) -> Tensor:
    """Spread each row's outliers over up to 256 of its columns, with two small Hadamard matrices.

    Rotating two matrices leaves their product the same, and far less is then lost to rounding.
    """
    count, width = rows.shape
    near = math.gcd(width, _ROTATION_SIZE)
    far = math.gcd(width // near, _ROTATION_SIZE)
    mixed = (rows.reshape(-1, near) @ _hadamard(near)).view(count, far, width // far)
    return torch.bmm(_hadamard(far).expand(count, far, far), mixed).view(count, width)


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))


def _rounded(rows: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """Overwrite the rows, and return them in int8 with the scale of each."""
    scales = largest.clamp_min(1e-20) / 127
    return rows.mul_(1 / scales).round_().to(torch.int8), scales


def quantized_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate and round a matrix so that every processor multiplies it exactly.

    Without VNNI, a processor adds two neighbouring products in 16 bits, where they saturate. They
    cannot if the two weights sum to at most 128, which costs less than a limit of 63 on each.
    """
    parts = []
    for tile in weight.split(_TILE_ROWS // 4):
        rows = _rotated(tile.float())
        pairs = rows[:, :-1:2] + rows[:, 1::2]
        parts.append(_rounded(rows, torch.maximum(_largest(rows), _largest(pairs))))
    integers, scales = zip(*parts, strict=True)
    return torch.cat(integers), torch.cat(scales).flatten()


def _onednn_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.onednn.qlinear_prepack(weight, [_TIMED_TOKENS, weight.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)
    settings: Any = (1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], "")
    # It is fastest on unsigned inputs, and flipping the top bit adds their zero point of 128.
    return lambda x: torch.ops.onednn.qlinear_pointwise(x.view(torch.uint8) ^ 128, *settings)


def _fbgemm_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """This is the fastest without VNNI. It packs weights on one thread, so they go in parts."""

    def pack(rows: Tensor, own_scales: Tensor) -> Any:
        zeros = torch.zeros(len(rows), dtype=torch.long)
        quantized = torch._make_per_channel_quantized_tensor(rows, own_scales.double(), zeros, 0)
        return torch.ops.quantized.linear_prepack(quantized, None)

    count = min(torch.get_num_threads(), _MOST_PACKERS)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(count) as pool:
        parts = list(pool.map(pack, weight.chunk(count), scales.chunk(count)))
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda x: torch.cat([multiply(x.float(), 1.0, 128, part) for part in parts], dim=1)


def _int_mm_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda inputs: torch._int_mm(inputs, weight.T) * scales


def _float_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """This gains no speed, but lets any processor repeat a run that was made in int8."""
    tiles = weight.split(_TILE_ROWS)
    return lambda x: torch.cat([x.float() @ tile.float().T for tile in tiles], dim=1) * scales


INTEGER_KERNELS: tuple[IntegerKernel, ...] = (
    _onednn_kernel,
    _int_mm_kernel,
    _fbgemm_kernel,
    _float_kernel,
)


class Int8Linear(_Linear):
    """Multiplies in int8, with one scale for each token and one for each output."""

    def __init__(self, linear: Any, kernel: IntegerKernel) -> None:
        super().__init__(linear)
        self._multiply = kernel(*quantized_weights(linear.weight.detach()))
        self.shared: list[Tensor] = []
        """Layers that read one input share this list, so that the input is rounded only once."""
        self.is_last_reader = True

    def _product(self, inputs: Tensor) -> Tensor:
        if not self.shared or self.shared[0] is not inputs:
            rows = _rotated(inputs.reshape(-1, self.in_features))
            self.shared[:] = inputs, *_rounded(rows, _largest(rows))
        _, integers, scales = self.shared
        if self.is_last_reader:
            self.shared.clear()
        return self._multiply(integers).mul_(scales)


def _is_exact(kernel: IntegerKernel) -> bool:
    """Check a kernel on the inputs that come nearest to saturating it."""
    random = torch.Generator().manual_seed(0)
    weight, _ = quantized_weights(torch.randn(64, 256, generator=random))
    inputs = torch.randint(-127, 128, (32, 256), generator=random, dtype=torch.int8)
    inputs[0], inputs[1] = 127, -127
    with suppress(*_MISSING_KERNEL):
        return bool(kernel(weight, torch.ones(64))(inputs).equal(inputs.float() @ weight.float().T))
    return False


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Any:
    attend = nn.functional.scaled_dot_product_attention
    return attend(query, key, value, mask, scale=scale, enable_gqa=True)


def _onednn_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Any:
    """Attend with oneDNN's products, which on some processors are twice as fast as the default."""
    _, heads, tokens, size = query.shape
    by_key_head, outputs = (query * scale).reshape(key.shape[1], -1, size), []
    for queries, keys, values in zip(by_key_head, key[0], value[0], strict=True):
        scores = _onednn_product(queries, keys.contiguous()).view(-1, tokens, len(keys))
        weights = scores.add_(mask[0]).softmax(-1).flatten(0, 1)
        outputs.append(_onednn_product(weights, values.T.contiguous()))
    return torch.cat(outputs).view(1, heads, tokens, -1)


ATTENTION_KERNELS = (_fused_attention, _onednn_attention)


def _attention(
    kernel: Callable[..., Tensor], module: Any, query: Tensor, *rest: Any, **options: Any
) -> Any:
    """Attend for transformers: by the kernel for a pack of rows, and otherwise as it would."""
    key, value, mask = rest
    is_pack = mask is not None and mask.dtype == query.dtype and len(query) == 1
    if not is_pack or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return kernel(query, key, value, mask, scale).transpose(1, 2).contiguous(), None


@dataclass
class Timing:
    """A kernel that gives right products, with its times in seconds for each weight."""

    precision: str
    convert: Callable[[Any], Any]
    """It makes the layer that stands in for an `nn.Linear`."""
    to_convert: float = 0
    per_pass: list[float] = field(default_factory=list)
    """These are samples of the time to fetch a weight, however few tokens a pass has."""
    per_token: list[float] = field(default_factory=list)


def _candidates(precision: str, device: str) -> Iterator[Timing]:
    if precision == "int8":
        exact = filter(_is_exact, INTEGER_KERNELS)
        yield from (Timing(precision, partial(Int8Linear, kernel=kernel)) for kernel in exact)
    elif precision == "float32":
        yield Timing(precision, Float32Linear)
        if device == "cpu":
            yield Timing(precision, partial(Float32Linear, product=_onednn_product))
    else:
        yield Timing(precision, lambda linear: linear)


def _seconds(work: Callable[[], Tensor]) -> float:
    started = time.perf_counter()
    work().flatten()[0].item()  # An accelerator is not done until a result is read.
    return time.perf_counter() - started


def _threads_stall() -> bool:
    """Say whether torch's threads spend much of a tenth of a second waiting for a core."""
    numbers, stalled, ended = torch.ones(2**17), 0.0, time.perf_counter() + 0.1
    while time.perf_counter() < ended:
        if (seconds := _seconds(numbers.neg_)) > 0.001:
            stalled += seconds
    return stalled > 0.02


@contextmanager
def _steady_threads() -> Iterator[None]:
    """Wait until a timing would measure a kernel, and not the scheduler.

    New threads may share one core for a second. On a machine that stays busy, one thread is timed.
    """
    threads = torch.get_num_threads()
    if threads > 1 and all(_threads_stall() for _ in range(15)):
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
@_steady_threads()
@torch.inference_mode()  # type: ignore[untyped-decorator]
def timed(precisions: tuple[str, ...], shape: Shape, device: str) -> list[Timing]:
    """Time the right kernels of some precisions, in turns so that noise hits them all alike."""
    random = torch.Generator().manual_seed(0)
    outputs = min(shape.intermediate, _MOST_TIMED_WEIGHTS // shape.hidden)
    weight = torch.rand(outputs, shape.hidden, generator=random).sub_(0.5).bfloat16().to(device)
    sample = torch.randn(_TIMED_TOKENS, shape.hidden, generator=random).to(device)
    expected, size = sample[:_SCREENED_TOKENS] @ weight.float().T, weight.numel()
    right = []
    for timing in (each for precision in precisions for each in _candidates(precision, device)):
        inputs = sample.to(dtype_of(timing.precision))
        linear = nn.Linear(shape.hidden, outputs, bias=False, device="meta")
        linear.weight = nn.Parameter(weight.half() if inputs.dtype == torch.half else weight)
        with suppress(*_MISSING_KERNEL):
            started = time.perf_counter()
            layer = timing.convert(linear)
            timing.to_convert = (time.perf_counter() - started) / size
            error = (layer(inputs[:_SCREENED_TOKENS]) - expected).norm() / expected.norm()
            if error < _TOLERANCES[timing.precision]:
                right.append((timing, layer, inputs))
    fastest = math.inf
    for _ in range(min(_MOST_TURNS, max(_LEAST_TURNS, _MOST_TIMED_WEIGHTS // size))):
        for timing, layer, inputs in right:
            timing.per_pass.append(_seconds(partial(layer, inputs[:_SCREENED_TOKENS])) / size)
            # A kernel that is a plain loop would take many seconds over the full sample.
            if min(timing.per_pass) < fastest * _TIMED_TOKENS / 3 or timing.per_token:
                timing.per_token.append(_seconds(partial(layer, inputs)) / size / _TIMED_TOKENS)
                fastest = min(fastest, *timing.per_token)
    return [timing for timing, _, _ in right if timing.per_token]


def _preferred(timings: list[Timing], margin: float) -> Timing:
    """Take the first, unless a later one is faster by the margin."""
    chosen, *others = timings
    for timing in others:
        if min(timing.per_token) * margin <= min(chosen.per_token):
            chosen = timing
    return chosen


def fastest_kernel(precision: str, shape: Shape, device: str) -> Timing:
    if timings := timed((precision,), shape, device):
        return _preferred(timings, _WORTH_A_KERNEL)
    raise LoopError(f"the {device} gives no right products in {precision}; use another --precision")


def fastest_precision(precisions: list[str], shape: Shape, device: str) -> str:
    """Choose the first precision, which is the most exact, unless another is much faster."""
    by_precision = groupby(timed(tuple(precisions), shape, device), lambda each: each.precision)
    kernels = [_preferred(list(own), margin=1) for _, own in by_precision]
    return _preferred(kernels, _WORTH_A_PRECISION).precision if kernels else precisions[0]


@cache
@_steady_threads()
@torch.inference_mode()  # type: ignore[untyped-decorator]
def timed_attention(shape: Shape, device: str, dtype: Any) -> tuple[Callable[..., Tensor], float]:
    """Return the fastest kernel for attention, and its seconds for one token to read one key."""
    make = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    query = make(1, shape.heads, _TIMED_TOKENS, shape.head_size).to(device, dtype)
    key = make(1, shape.key_heads, _TIMED_KEYS, shape.head_size).to(device, dtype)
    sample = (query, key, key, make(1, 1, _TIMED_TOKENS, _TIMED_KEYS).to(device, dtype), 0.1)

    def seconds_of(kernel: Callable[..., Tensor]) -> float:
        return min(_seconds(partial(kernel, *sample)) for _ in range(_LEAST_TURNS))

    best, other = ATTENTION_KERNELS
    seconds = seconds_of(best)
    if device == "cpu" and dtype == torch.float32:
        with suppress(*_MISSING_KERNEL):
            own = seconds_of(other)
            if own * _WORTH_A_KERNEL < seconds and other(*sample).allclose(best(*sample), 1e-3):
                best, seconds = other, own
    return best, seconds / (_TIMED_TOKENS * _TIMED_KEYS)


def convert_model(model: Any, precision: str, shape: Shape) -> OutputLayer:
    """Make a loaded model compute in a precision, and return its new output layer."""
    device, dtype = model.device.type, dtype_of(precision)
    head = OutputLayer(model.get_output_embeddings(), dtype)
    model.set_output_embeddings(head)
    if dtype != torch.float32:
        return head
    _replace_linears(model.get_decoder(), fastest_kernel(precision, shape, device).convert)
    _replace_linears(model, Float32Linear)
    for module in model.modules():
        if type(module) is nn.Embedding and module.weight.dtype != dtype:
            # As a plain attribute, the table is not widened with the parameters below.
            module.weight = module._parameters.pop("weight").detach()
            module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
    if not getattr(model, "is_quantized", False):
        model.float()
    if device == "cpu" and model.config._attn_implementation == "sdpa":
        kernel, _ = timed_attention(shape, device, dtype)
        AttentionInterface.register(kernel.__name__, partial(_attention, kernel))
        AttentionMaskInterface.register(kernel.__name__, sdpa_mask)
        model.set_attn_implementation(kernel.__name__)
    return head


def _replace_linears(model: Any, convert: Callable[[Any], Any]) -> None:
    users = Counter(each.data_ptr() for _, each in model.named_parameters(remove_duplicate=False))
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            linear = getattr(parent, name)
            setattr(parent, name, layer := convert(linear))
            if isinstance(layer, Int8Linear) and users[linear.weight.data_ptr()] == 1:
                _release(linear.weight)
        for names in _SAME_INPUT:
            readers = [child for name, child in parent.named_children() if name in names]
            if all(isinstance(reader, Int8Linear) for reader in readers):
                for reader in readers[:-1]:
                    reader.shared, reader.is_last_reader = readers[-1].shared, False


def _release(weight: Tensor) -> None:
    """Give back the memory of a weight that will not be read again.

    A checkpoint is mapped into memory whole, so deleting one of its tensors frees nothing.
    """
    start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (weight.data_ptr() + weight.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and weight.is_contiguous() and end > start:
        pages = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED)
