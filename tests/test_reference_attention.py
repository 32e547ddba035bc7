"""The attention and decode kernels, run by Triton's interpreter against PyTorch's own attention."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pytest

os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from profadvisor.reference_kernels import gluon_forms, mla_ops
from profadvisor.reference_kernels.attention_ops import FP8, Tiles, attention, attention_twin, keys_last, tiles_for
from profadvisor.reference_kernels.decode_ops import PagedCache, decode, decode_by_head, decode_twin
from profadvisor.reference_kernels.work import errors
from torch.nn.functional import scaled_dot_product_attention
from triton.runtime import interpreter


@pytest.fixture(autouse=True)
def loop_bounds(monkeypatch: pytest.MonkeyPatch) -> None:
    """Triton 3.6's interpreter calls int() on one-element arrays, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def mended(tensor: type, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", mended)


def inputs(seq: int, heads: int = 2, kv_heads: int = 2, dim: int = 32) -> list[torch.Tensor]:
    torch.manual_seed(seq)
    return [torch.randn(2, count, seq, dim).half() for count in (heads, kv_heads, kv_heads)]


def truth(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    return scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=causal, enable_gqa=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("seq", "tiles"),
    [(1, Tiles(32, 32, 4, 3)), (64, Tiles(32, 32, 4, 3)), (97, Tiles(64, 32, 4, 2)), (131, Tiles(32, 64, 4, 2))],
)
def test_attention_takes_any_length_and_tile(seq: int, tiles: Tiles, causal: bool) -> None:
    q, k, v = inputs(seq)
    assert errors(attention(q, k, v, causal, tiles), truth(q, k, v, causal))[0] < 1e-3


def test_grouped_queries_share_their_own_kv_head() -> None:
    q, k, v = inputs(70, heads=6, kv_heads=2, dim=128)
    expected = truth(q, k, v, causal=True)
    assert errors(attention(q, k, v, True, Tiles(128, 64, 8, 3)), expected)[0] < 1e-3
    assert errors(attention_twin(q, k, v, True), expected)[0] < 1e-5


def test_large_scores_do_not_overflow() -> None:
    q, k, v = inputs(70)
    assert errors(attention(30 * q, 30 * k, v, tiles=Tiles(32, 32, 4, 3)), truth(30 * q, 30 * k, v))[0] < 2e-3


def test_fp8_attention_gives_fp16() -> None:
    q, k, v = (x.to(FP8) for x in inputs(75))
    result = attention(q, k, keys_last(v), tiles=Tiles(64, 32, 4, 2))
    assert result.dtype == torch.float16
    assert errors(result, truth(q, k, v))[0] < 0.1  # the interpreter rounds to FP8 less well than a GPU


@pytest.mark.parametrize(("kib", "keys", "queries"), [(227, 128, 128), (163, 64, 128), (99, 64, 64), (64, 32, 64)])
def test_tiles_shrink_with_shared_memory(kib: int, keys: int, queries: int) -> None:
    assert tiles_for(kib * 1024)[:2] == (queries, keys)


def test_attention_refuses_what_it_would_get_wrong() -> None:
    q, k, v = inputs(8)
    with pytest.raises(ValueError, match="length"):
        attention(q, k[:, :, :4], v[:, :, :4])
    with pytest.raises(ValueError, match="head size must be"):
        attention(*inputs(8, dim=48))
    with pytest.raises(ValueError, match="contiguous"):
        attention(q, k.mT.contiguous().mT, v)


def paged(lengths: list[int]) -> tuple[torch.Tensor, PagedCache, torch.Tensor]:
    """Queries, a shuffled cache whose unused places hold NaN, and the right result."""
    torch.manual_seed(0)
    q, keys, values = torch.randn(len(lengths), 6, 32).half(), *torch.full((2, 20, 2, 16, 32), torch.nan).half()
    table = torch.randperm(20, dtype=torch.int32)[: 6 * len(lengths)].view(-1, 6)
    expected = []
    for queries, pages, length in zip(q, table, lengths, strict=True):
        k, v = torch.randn(2, 2, length, 32).half()
        for token in range(length):
            at = int(pages[token // 16]), slice(None), token % 16
            keys[at], values[at] = k[:, token], v[:, token]
        expected.append(truth(queries[:, None], k, v)[:, 0])
    return q, PagedCache(keys, values, table, torch.tensor(lengths, dtype=torch.int32)), torch.stack(expected)


@pytest.mark.parametrize("splits", [1, 3, 8])
def test_decode_follows_the_page_table_with_any_split(splits: int) -> None:
    q, cache, expected = paged([1, 83, 32])
    assert errors(decode(q, cache, splits), expected)[0] < 1e-3
    assert errors(decode_twin(q, cache), expected)[0] < 1e-5


def test_an_int8_cache_costs_about_one_percent() -> None:
    q, cache, expected = paged([45, 96])
    narrow = replace(cache, keys=cache.keys.nan_to_num()).in_int8()
    assert narrow.keys.dtype == narrow.values.dtype == torch.int8
    assert errors(decode(q, narrow, 2), expected)[0] < 1.5e-2


def test_a_mask_on_every_tile_changes_nothing() -> None:
    q, k, v = torch.randn(3, 1, 1, 70, 32, generator=torch.Generator().manual_seed(0)).half()
    expected = scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    assert errors(attention(q, k, v, True, Tiles(32, 16, 4, 2, mask_all=True)), expected)[0] < 2e-3


def test_decode_by_head_matches_its_twin() -> None:
    torch.manual_seed(0)
    keys, values = torch.randn(2, 6, 2, 16, 32).half()
    cache = PagedCache(keys, values, torch.randperm(6).int().view(2, 3), torch.tensor([1, 41]).int())
    q = torch.randn(2, 4, 32).half()
    assert errors(decode_by_head(q, cache, splits=2), decode_twin(q, cache))[0] < 2e-3


@pytest.mark.parametrize("heads", [3, 17])
def test_latent_attention_reads_only_the_rows_in_use(monkeypatch: pytest.MonkeyPatch, heads: int) -> None:
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=8, multi_processor_count=9)
    )
    torch.manual_seed(0)
    lengths, table = [1, 32, 77], torch.randperm(9).view(3, 3)
    q, dense = torch.randn(3, heads, 48).half(), torch.randn(3, 96, 48).half()
    expected = torch.stack(
        [
            scaled_dot_product_attention(own.float(), rows[:n].float(), rows[:n, :32].float(), scale=0.2)
            for own, rows, n in zip(q, dense, lengths, strict=True)
        ]
    )
    dense[torch.arange(96) >= torch.tensor(lengths)[:, None]] = torch.nan
    rows = dense.view(9, 32, 48)[table.flatten().argsort()]
    cache = mla_ops.LatentCache(rows, table.int(), torch.tensor(lengths).int(), 32)
    assert errors(mla_ops.mla_decode(q, cache, 0.2, mla_ops.Tiles(16, 1, 4, 2)), expected)[0] < 2e-3
    assert errors(mla_ops.mla_decode_twin(q, cache, 0.2), expected)[0] < 1e-5


def test_the_plain_kernel_runs_where_gluon_fails(monkeypatch: pytest.MonkeyPatch) -> None:
    hopper = SimpleNamespace(major=9, multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: hopper)
    monkeypatch.setitem(sys.modules, "profadvisor.reference_kernels.attention_hopper_triton", None)
    monkeypatch.setattr(gluon_forms, "failures", {})
    q, k, v = torch.randn(3, 1, 1, 40, 32).half()
    assert errors(attention(q, k, v), scaled_dot_product_attention(q.float(), k.float(), v.float()))[0] < 2e-3
    assert list(gluon_forms.failures) == ["attention"]


COMPILE_FOR_HOPPER = """
from types import SimpleNamespace
import torch, triton
from triton.backends.compiler import GPUTarget
from profadvisor.reference_kernels import attention_ops, mla_ops, moe_layer_ops, moe_ops

def compile_only(kernel, *args, warmup, run=triton.JITFunction.run, **options):
    built = run(kernel, *args, warmup=True, **options)
    ptx = built.asm["ptx"]
    print(built.name, "wgmma.mma_async" in ptx, built.metadata.shared <= 227 * 1024, "trap;" in ptx)

triton.JITFunction.run = compile_only
triton.runtime.driver.set_active(SimpleNamespace(
    get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: GPUTarget("cuda", 90, 32)
))
torch.cuda.get_device_properties = lambda _: SimpleNamespace(major=9, multi_processor_count=132)
x = torch.zeros(1, 2, 128, 128).half()
attention_ops.attention(x, x, x, causal=True)
rows, indices = x[0, 0], torch.zeros(2).int()
layer, routing = moe_layer_ops.Layer(rows, x[0].repeat(1, 2, 1), x[0], 2), moe_ops.Routing(*[indices] * 4)
moe_layer_ops.launch_experts_on_hopper(rows, layer, routing, rows)
q = torch.zeros(1, 64, 576).half()
mla_ops.mla_decode(q, mla_ops.LatentCache(q, indices[None], indices, 512), 1.0)
"""


def test_the_gluon_kernels_compile_for_hopper_and_the_persistent_ones_can_trap() -> None:
    """Gluon has no interpreter, and compiling needs a process in which Triton's is off."""
    command, compiling = [sys.executable, "-c", COMPILE_FOR_HOPPER], os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=compiling, capture_output=True, text=True, check=False)
    is_persistent = {"attn_forward": False, "moe_gated_gemm": True, "moe_expert_gemm": True, "mla_decode_attn": False}
    expected = [f"{name}_hopper True True {traps}" for name, traps in is_persistent.items()]
    assert done.stdout.splitlines()[:4] == expected, done.stderr
