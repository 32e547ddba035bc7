"""The MoE kernels, run by Triton's interpreter against PyTorch."""

import os
from typing import Any

import pytest

os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from profadvisor.reference_kernels import moe_ops
from profadvisor.reference_kernels.decode_ops import to_int8
from profadvisor.reference_kernels.moe_layer_ops import Layer, moe_layer, moe_layer_twin
from profadvisor.reference_kernels.moe_ops import Tiles, grouped_gemm, grouped_gemm_twin, order_twin, route, to_fp8
from profadvisor.reference_kernels.scheduling import expert_gradients, expert_gradients_twin
from profadvisor.reference_kernels.work import errors
from triton.runtime import interpreter


@pytest.fixture(autouse=True)
def loop_bounds(monkeypatch: pytest.MonkeyPatch) -> None:
    """Triton 3.6's interpreter calls int() on one-element arrays, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def mended(tensor: type, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", mended)


SMALL = Tiles(16, 32, 32, 4, 2)


@pytest.mark.parametrize(("tokens", "experts", "top_k"), [(1, 8, 2), (333, 64, 2), (130, 5, 1), (77, 60, 3), (9, 4, 4)])
def test_routing_gives_the_order_of_a_stable_sort(tokens: int, experts: int, top_k: int) -> None:
    torch.manual_seed(tokens)
    logits = torch.randn(tokens, experts)
    routing, best = route(logits, top_k), logits.softmax(-1).topk(top_k)
    assert routing.ids.tolist() == best.indices.tolist()
    assert routing.order.tolist() == order_twin(logits, top_k).tolist()
    assert routing.ends.tolist() == best.indices.flatten().bincount(minlength=experts).cumsum(0).tolist()
    assert errors(routing.weights, best.values)[0] < 1e-6


def test_the_scan_carries_its_sum_over_many_blocks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(moe_ops, "_SCAN_WIDTH", 2)
    torch.manual_seed(0)
    logits = torch.randn(300, 3)
    assert route(logits, 2).order.tolist() == order_twin(logits, 2).tolist()


def test_ties_go_to_the_lower_expert() -> None:
    routing = route(torch.zeros(3, 6), 2)
    assert routing.ids.tolist() == [[0, 1]] * 3
    assert routing.order.tolist() == [0, 2, 4, 1, 3, 5]


def test_routing_refuses_more_choices_than_experts() -> None:
    with pytest.raises(ValueError, match="3 of 2 experts"):
        route(torch.zeros(4, 2), 3)


def layer(counts: list[int]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Tokens, weights, ends and the right result."""
    torch.manual_seed(0)
    x, weights = torch.randn(sum(counts), 72).half(), torch.randn(len(counts), 41, 72).half()
    sizes = torch.tensor(counts)
    expected = torch.einsum("tk,tnk->tn", x.double(), weights.double().repeat_interleave(sizes, 0))
    return x, weights, sizes.cumsum(0).int(), expected


@pytest.mark.parametrize("by_expert", [False, True])
@pytest.mark.parametrize("counts", [[0, 37, 0, 16, 1], [1, 1, 1], [50], [17, 17, 0, 0]])
def test_grouped_gemm_takes_empty_and_ragged_experts(counts: list[int], by_expert: bool) -> None:
    x, weights, ends, expected = layer(counts)
    assert errors(grouped_gemm(x, weights, ends, tiles=SMALL, by_expert=by_expert), expected)[0] < 1e-3
    assert errors(grouped_gemm_twin(x, weights, counts), expected)[0] < 1e-5


@pytest.mark.parametrize("counts", [[3, 0, 20], [150, 2]])
def test_int8_weights_cost_under_one_percent(counts: list[int]) -> None:
    x, weights, ends, expected = layer(counts)
    narrow, scales = to_int8(weights)
    assert errors(grouped_gemm(x, narrow, ends, scales=scales), expected)[0] < 1e-2


def test_routed_tokens_are_read_and_written_in_place() -> None:
    x, weights, _, _ = layer([4, 3, 2, 1, 1])
    logits = torch.randn(len(x), len(weights))
    routing = route(logits, 2)
    expected = torch.einsum("tk,tcnk->tcn", x.double(), weights.double()[logits.topk(2).indices]).flatten(0, 1)
    assert errors(grouped_gemm(x, weights, routing.ends, order=routing.order), expected)[0] < 1e-3


@pytest.mark.parametrize(("tokens", "experts", "top_k"), [(1, 7, 3), (37, 3, 2)])
def test_the_whole_layer_matches_a_sum_over_every_expert(tokens: int, experts: int, top_k: int) -> None:
    torch.manual_seed(tokens)
    x, router, gate_up, down = map(torch.randn, ((tokens, 40), (experts, 40), (experts, 2 * 35, 40), (experts, 40, 35)))
    weights = Layer(router.half() / 4, gate_up.half() / 4, down.half() / 4, top_k)
    gate, up = torch.einsum("tk,enk->ten", x, gate_up / 4).chunk(2, 2)
    results = torch.einsum("ten,ekn->tek", gate * gate.sigmoid() * up, down / 4)
    logits = x @ router.T / 4
    shares = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf).softmax(1)
    expected = torch.einsum("te,tek->tk", shares, results)
    assert errors(moe_layer(x.half(), weights, (SMALL, SMALL)), expected)[0] < 3e-3
    assert errors(moe_layer_twin(x.half(), weights), expected)[0] < 3e-3


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_persistent_gemm_makes_every_tile_with_either_schedule(dynamic: bool) -> None:
    counts = [37, 0, 1, 16]
    torch.manual_seed(0)
    dy, x, bounds = torch.randn(54, 41).half(), torch.randn(54, 35).half(), torch.tensor([0, 37, 37, 38, 54]).int()
    expected = torch.einsum(
        "te,tn,tk->enk", torch.eye(4).repeat_interleave(torch.tensor(counts), 0), dy.float(), x.float()
    )
    assert errors(expert_gradients(dy, x, bounds, 3, dynamic, SMALL), expected)[0] < 1e-3
    assert errors(expert_gradients_twin(dy, x, counts), expected)[0] < 1e-5


def test_quantisation_scales_each_row_to_the_largest_fp8_number() -> None:
    narrow, scales = to_fp8(torch.tensor([[896.0, -2, 48], [-7, 0.5, 1], [0, 0, 0]]))
    assert narrow.float().tolist() == [[448, -1, 24], [-448, 32, 64], [0, 0, 0]]
    assert scales[:2, 0].tolist() == [2, 1 / 64]
