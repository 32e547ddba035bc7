"""Cases in which the kernels are sound, and the host keeps the GPU waiting."""

import zlib
from collections.abc import Iterator

import torch
from torch.nn.functional import embedding, gelu

from .pairs import blank, normal
from .work import Work

_TOLERANCE = 3e-3  # a few FP16 roundings


def _weights(inputs: int, outputs: int, seed: int = 1) -> torch.Tensor:
    """Scaled so that a layer's outputs are as large as its inputs."""
    return normal(inputs, outputs, seed=seed, dtype=torch.float16).mul_(inputs**-0.5)


def _mlp(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    return gelu(x @ up) @ down


def logged_loss() -> Iterator[Work]:
    batches, w = normal(10, 2048, 4096, dtype=torch.float16).unbind(), _weights(4096, 4096)

    def losses() -> Iterator[torch.Tensor]:
        return ((batch @ w).mean(dtype=torch.float32) for batch in batches)

    yield Work(
        {"slow": lambda: torch.tensor([loss.item() for loss in losses()]), "fixed": lambda: torch.stack([*losses()])},
        lambda: torch.stack([(batch.float() @ w.float()).mean() for batch in batches]),
        _TOLERANCE,
        on_host=True,
    )


def input_copy() -> Iterator[Work]:
    pageable, w = normal(4096, 4096, dtype=torch.float16).cpu(), _weights(4096, 4096)
    pinned = pageable.pin_memory()
    yield Work(
        {"slow": lambda: pageable.to(w.device) @ w, "fixed": lambda: pinned.to(w.device, non_blocking=True) @ w},
        lambda: pageable.to(w.device).float() @ w.float(),
        _TOLERANCE,
        on_host=True,
    )


def copy_overlap() -> Iterator[Work]:
    count, rows, depth, width = 8, 1024, 4096, 12288
    batches, w = normal(count, rows, depth, dtype=torch.float16).cpu().pin_memory(), _weights(depth, width)
    side = torch.cuda.Stream()
    slow_in, fixed_in = (blank(count, rows, depth, dtype=w.dtype) for _ in range(2))
    slow_out, fixed_out = (blank(count, rows, width, dtype=w.dtype) for _ in range(2))

    def slow() -> torch.Tensor:
        for batch, x, out in zip(batches, slow_in, slow_out, strict=True):
            x.copy_(batch, non_blocking=True)
            torch.mm(x, w, out=out)
        return slow_out

    def fixed() -> torch.Tensor:
        main = torch.cuda.current_stream()
        side.wait_stream(main)  # the call before may still be reading these buffers
        for batch, x, out in zip(batches, fixed_in, fixed_out, strict=True):
            with torch.cuda.stream(side):
                x.copy_(batch, non_blocking=True)
            main.wait_stream(side)
            torch.mm(x, w, out=out)
        return fixed_out

    yield Work(
        {"slow": slow, "fixed": fixed}, lambda: batches.to(w.device).float() @ w.float(), _TOLERANCE, on_host=True
    )


def host_gaps() -> Iterator[Work]:
    words = [f"Word{index}" for index in range(4096)]
    table, up, down = normal(4096, 2048, dtype=torch.float16), _weights(2048, 32768), _weights(32768, 2048, seed=2)

    def tokenise() -> torch.Tensor:
        return torch.tensor([zlib.crc32(word.lower().encode()) % len(table) for word in words])

    def model(ids: torch.Tensor) -> torch.Tensor:
        return _mlp(embedding(ids.to(table.device, non_blocking=True), table), up, down)

    prepared = tokenise().pin_memory()
    yield Work(
        {"slow": lambda: model(tokenise().pin_memory()), "fixed": lambda: model(prepared)},
        lambda: _mlp(table[prepared].float(), up.float(), down.float()),
        _TOLERANCE,
        on_host=True,
    )


def allocation_churn() -> Iterator[Work]:
    x, up, down = normal(32768, 512, dtype=torch.float16), _weights(512, 4096), _weights(4096, 1024, seed=2)

    def slow() -> torch.Tensor:
        out = _mlp(x, up, down)
        torch.cuda.empty_cache()
        return out

    yield Work(
        {"slow": slow, "fixed": lambda: _mlp(x, up, down)},
        lambda: _mlp(x.float(), up.float(), down.float()),
        _TOLERANCE,
        on_host=True,
    )
