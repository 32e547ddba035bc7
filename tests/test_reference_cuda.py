"""The general, GEMM and host reference cases, as far as they can be checked without a GPU."""

import inspect
import itertools
import os
import re
import tomllib
import weakref
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import pytest

os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported and when a kernel is defined
pytest.importorskip("torch")
pytest.importorskip("triton")
pytest.importorskip("cuda.bindings")

import torch
from profadvisor.reference_kernels import (
    gemm,
    gemm_library,
    llama_step,
    megakernel,
    nvrtc,
    pairs,
    streaming,
    streaming_triton,
)
from profadvisor.reference_kernels.work import graphed

FOLDER = Path(nvrtc.__file__).parent
CASES = [
    case
    for manifest in ("kernels.toml", "gemm.toml", "host.toml", "models.toml")
    for case in tomllib.loads((FOLDER / manifest).read_text())["case"]
]
CUDA_MODULES = ("memory", "execution", "stalls", "threads", "gemm")


def builder(case):
    module, function = case["build"].split(":")
    return getattr(import_module(f"profadvisor.reference_kernels.{module}"), function)


@pytest.fixture(scope="module")
def launches():
    """Every launch that the CUDA C++ cases make, on tensors without data: (case, file, kernel, arguments)."""
    made = []

    class Recorder:
        def __init__(self, file, name):
            self.file, self.name = file, name

        def launch(self, grid, block, *arguments, shared_bytes=0, cooperative=False):
            assert cooperative == (self.file == "megakernel.cu")
            made.append((case["name"], self.file, self.name, arguments))

        def allow_shared(self, shared_bytes):
            pass

        def blocks_per_sm(self, threads):
            return 1536 // threads

    class SmallGpu:
        multi_processor_count, shared_memory_per_multiprocessor = 20, 100 << 10

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "DEVICE", "meta")
        patch.setattr(torch.cuda, "get_device_properties", lambda device: SmallGpu)
        patch.setattr(nvrtc, "load", lambda file, *names, debug=False: [Recorder(file, name) for name in names])
        patch.setattr(nvrtc, "clear", lambda tensor: None)
        patch.setattr(gemm, "time_us", lambda form: len(form()))
        for case in CASES:
            if case["build"].split(":")[0] in CUDA_MODULES:
                for work in builder(case)():
                    assert {form().shape for form in work.forms.values()} == {work.expected().shape}
        case = {"name": "megakernel"}
        sizes = llama_step.Sizes(layers=2, hidden=72, inner=40, heads=2, kv_heads=1, vocabulary=9)
        model, cache = llama_step.random_llama(sizes), llama_step.random_cache(sizes, 4)
        megakernel.one_kernel(model, cache, pairs.integers(0, 9, 1))(3)
    return made


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_manifest_entry_names_a_generator_and_a_rule(case):
    assert inspect.isgeneratorfunction(builder(case))
    assert ("rule" in case) == ("tool" in case)
    assert "rule" not in case or (Path(__file__).parents[1] / "rules" / f"{case['rule']}.toml").exists()


@pytest.mark.parametrize(("architecture", "debug"), [("sm_80", True), ("sm_90", False), ("sm_120", True)])
def test_every_file_compiles_and_holds_the_kernels_that_are_launched(launches, architecture, debug):
    """A debug build refuses an instruction that the chip lacks just as well, and is quicker."""
    names = defaultdict(set)
    for _, file, name, _ in launches:
        names[file].add(name)
    assert set(names) == {path.name for path in FOLDER.glob("*.cu")}
    if architecture == "sm_80":
        del names["megakernel.cu"]  # it needs bulk copies
    with ThreadPoolExecutor() as pool:
        binaries = pool.map(lambda file: nvrtc.build(file, tuple(names[file]), architecture, debug), names)
    for file, binary in zip(names, binaries, strict=True):
        assert len(set(binary.symbols)) == len(names[file])
        assert all(b".text." + symbol in binary.cubin for symbol in binary.symbols)
        assert str(FOLDER).encode() in binary.cubin  # where ncu looks for the source


def test_arguments_match_the_kernels_parameters(launches):
    for _, file, name, arguments in launches:
        parameters = re.search(rf"\b{name.split('<')[0]}\((.*?)\)", (FOLDER / file).read_text(), re.S)[1].split(",")
        declared = ["Tensor" if "*" in parameter else parameter.split()[0] for parameter in parameters]
        assert [type(argument).__name__ for argument in arguments] == declared, name


def test_a_pair_launches_two_kernels_with_an_output_each(launches):
    for case, group in itertools.groupby(launches, lambda launch: launch[0]):
        if case not in ("gemm-ladder", "megakernel"):
            (_, _, slow, slow_arguments), (_, _, fixed, fixed_arguments) = group
            assert slow != fixed or case == "debug-stencil"  # which builds one kernel twice
            assert slow_arguments[0] is not fixed_arguments[0]


def test_a_missing_kernel_is_an_error_that_names_it():
    with pytest.raises(nvrtc.CudaError, match=r"(?s)stalls\.cu does not compile for sm_90.*no_such_kernel"):
        nvrtc.build("stalls.cu", ("no_such_kernel",), "sm_90")


def test_an_unknown_architecture_is_an_error_that_names_it():
    with pytest.raises(nvrtc.CudaError, match="sm_11"):
        nvrtc.build("stalls.cu", (), "sm_11")


def test_a_tensor_on_the_host_is_refused_before_the_launch():
    with pytest.raises(ValueError, match="on the GPU"):
        nvrtc.Kernel("any", None).launch(1, 32, torch.zeros(32))


def test_the_tf32_setting_is_restored_even_if_the_product_fails():
    with pytest.raises(RuntimeError, match="shapes"):
        gemm_library.matmul_fp32(torch.ones(2, 3), torch.ones(2, 3), tf32=True)
    assert not torch.backends.cuda.matmul.allow_tf32


def test_a_graphed_form_keeps_the_tensors_that_its_graph_reads(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock())
    cache = torch.ones(4)
    alive, replay = weakref.ref(cache), graphed(lambda held=cache: held.sum())
    del cache
    assert alive() is not None and replay() == 4


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_both_sums_of_squares_match_pytorch():
    x, few, many = seeded(7, 75), torch.zeros(7), torch.zeros(7)
    streaming_triton.sum_squares_few_programs[3,](few, x, 7, 75, BLOCK=32)
    streaming_triton.sum_squares_program_per_row[7,](many, x, 75, BLOCK=32)
    torch.testing.assert_close(few, x.square().sum(1))
    torch.testing.assert_close(many, x.square().sum(1))


def test_ragged_rows_are_scaled_alike_whole_and_in_pieces():
    starts = [0, 5, 5, 76, 77]
    x, scales, whole, cut = seeded(77), seeded(4), torch.zeros(80), torch.zeros(80)
    pieces = streaming.cut_rows(starts, 40)
    assert pieces == [(0, 0, 5), (2, 5, 45), (2, 45, 76), (3, 76, 77)]
    streaming_triton.scale_whole_rows[4,](whole, x, scales, torch.tensor(starts, dtype=torch.int32), BLOCK=16)
    streaming_triton.scale_row_pieces[4,](cut, x, scales, torch.tensor(pieces, dtype=torch.int32), BLOCK=16)
    expected = torch.cat([x * scales.repeat_interleave(torch.tensor([5, 0, 71, 1])), torch.zeros(3)])
    assert torch.equal(whole, expected)
    assert torch.equal(cut, expected)


def test_the_fused_chain_matches_pytorch_and_stops_at_the_end():
    x, out = seeded(101), torch.zeros(128)
    streaming_triton.fused_pointwise[2,](out, x, 101, BLOCK=64)
    torch.testing.assert_close(out[:101], torch.relu(x * 1.5 + 0.25) * 0.5 - 1.0)
    assert not out[101:].any()


@pytest.mark.parametrize("tokens", [1, 3, 16])
def test_int8_weights_give_the_product_of_the_widened_ones(tokens):
    x, weights = seeded(tokens, 70).half(), (40 * seeded(37, 70)).clamp(-127, 127).to(torch.int8)
    scales, out = seeded(37).half() / 64, torch.zeros(tokens, 37).half()
    streaming_triton.int8_weight_gemv[3,](out, x, weights, scales, tokens, 37, 70, BLOCK_N=16, BLOCK_K=32)
    expected = x.float() @ (weights.float() * scales.float()[:, None]).T
    torch.testing.assert_close(out.float(), expected, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"hidden": 68}, "multiple of 8"), ({"inner": 8200}, "at most 8192"), ({"heads": 3}, "must divide")],
)
def test_the_megakernel_refuses_sizes_that_it_would_get_wrong(monkeypatch, change, message):
    monkeypatch.setattr(pairs, "DEVICE", "meta")
    sizes = llama_step.Sizes(layers=1, hidden=64, inner=64, heads=2, kv_heads=2, vocabulary=9)._replace(**change)
    with pytest.raises(ValueError, match=message):
        megakernel.one_kernel(llama_step.random_llama(sizes), llama_step.random_cache(sizes, 4), pairs.blank(1))
