"""The launcher of megakernel.cu, and its case: a Llama's decode step as one kernel, against a compiled CUDA graph."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from . import nvrtc
from .llama_step import DIM, Cache, Llama, Sizes, decoder_layer, random_cache, random_llama, stepper
from .pairs import blank, integers, sm_count
from .work import Work, graphed

_THREADS, _WIDEST, _SHARED_BYTES = 512, 8192, 214 * 1024  # as in megakernel.cu
_LLAMA_1B = Sizes(layers=16, hidden=2048, inner=8192, heads=32, kv_heads=8, vocabulary=128_256)
_AWKWARD = Sizes(layers=3, hidden=2312, inner=4616, heads=15, kv_heads=5, vocabulary=5003)
_TOLERANCE = 4e-2  # BF16 rounds the activations several times in each of 16 layers

Step = Callable[[int], torch.Tensor]


def one_kernel(model: Llama, cache: Cache, token: torch.Tensor) -> Step:
    """A function from the position of `token` to the logits after it, which also writes that position of the cache."""
    sizes, capacity = model.sizes, len(cache.turns)
    if any(width % 8 or width > _WIDEST for width in (sizes.hidden, sizes.inner, sizes.heads * DIM)):
        raise ValueError(f"a matrix's rows must be a multiple of 8 long, and at most {_WIDEST}")
    if sizes.heads % sizes.kv_heads:
        raise ValueError("the cache's heads must divide the queries'")
    (kernel,) = nvrtc.load("megakernel.cu", "llama_decode_step")
    kernel.allow_shared(_SHARED_BYTES)
    logits, arrivals = blank(sizes.vocabulary), blank(1, dtype=torch.int32)
    scratch = [blank(sizes.hidden), blank(model.qkv.shape[1])]
    scratch += [blank(width, dtype=torch.bfloat16) for width in (sizes.heads * DIM, sizes.inner)]
    arguments: list[nvrtc.Argument] = [logits, token, *model.weights, *cache, *scratch, arrivals, *sizes, capacity]
    blocks = sm_count()

    def step(position: int) -> torch.Tensor:
        if not 0 <= position < capacity:
            raise ValueError(f"the cache has {capacity} positions, so none is {position}")
        nvrtc.clear(arrivals)
        kernel.launch(blocks, _THREADS, *arguments, position, shared_bytes=_SHARED_BYTES, cooperative=True)
        return logits

    return step


def _problem(sizes: Sizes, capacity: int) -> tuple[Llama, Cache, torch.Tensor]:
    return random_llama(sizes), random_cache(sizes, capacity), integers(0, sizes.vocabulary, 1)


def _against_the_graph() -> Work:
    position = 255
    model, cache, token = _problem(_LLAMA_1B, position + 1)
    layer = torch.compile(decoder_layer, dynamic=False, fullgraph=True, options={"compile_threads": 1})
    compiled = stepper(model, cache, token, layer)
    return Work(
        {"slow": graphed(partial(compiled, position)), "fixed": partial(one_kernel(model, cache, token), position)},
        expected=partial(stepper(model, cache, token, dtype=torch.float32), position),
        tolerance=_TOLERANCE,
        label="Llama-1B, 256 tokens",
        bytes=sum(part.nbytes for part in (*model.weights, cache.keys, cache.values)),
        on_host=True,
    )


def _on_awkward_sizes() -> Work:
    """The second step reads what the first one wrote to the cache."""
    problem = _problem(_AWKWARD, 400)

    def steps(step: Step) -> torch.Tensor:
        return torch.stack([step(position).clone() for position in (0, 1, 333)])

    expected = partial(steps, stepper(*problem, dtype=torch.float32))
    return Work({"fixed": partial(steps, one_kernel(*problem))}, expected, _TOLERANCE, "awkward sizes", on_host=True)


def llama_decode() -> Iterator[Work]:
    yield _against_the_graph()
    yield _on_awkward_sizes()
