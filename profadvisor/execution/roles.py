"""The parts of a model's step: blocks, the finer roles within them, and the stages of training."""

from enum import IntEnum, auto
from typing import get_args

import numpy as np

from profadvisor.schema.steps import Block

BLOCKS: tuple[Block, ...] = get_args(Block)


class Stage(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZER = 2


class Role(IntEnum):
    # Where nothing shows a launch's place in a model, it is known by what it does.
    OTHER = 0
    GEMM = auto()
    CONVOLUTION = auto()
    LAYOUT = auto()
    ELEMENTWISE = auto()
    SOFTMAX = auto()

    EMBEDDING = auto()
    NORM = auto()
    RESIDUAL = auto()

    QKV = auto()
    ROTARY = auto()
    CACHE_UPDATE = auto()
    CACHE_COPY = auto()
    CACHE_EXPANSION = auto()
    SCORES = auto()
    OUTPUT = auto()
    IN_ATTENTION = auto()

    GATE_AND_UP = auto()
    ACTIVATION = auto()
    DOWN = auto()
    IN_MLP = auto()

    ROUTER = auto()
    REGROUPING = auto()
    WEIGHT_GATHER = auto()
    EXPERTS = auto()
    EXPERT_ACTIVATION = auto()
    QUANTIZATION = auto()
    COMBINING = auto()
    SHARED_EXPERT = auto()
    IN_MOE = auto()

    HEAD = auto()
    SAMPLING = auto()
    LOSS = auto()
    OPTIMIZER = auto()
    COLLECTIVE = auto()

    @property
    def block(self) -> Block:
        return _DESCRIBED[self][0]

    @property
    def key(self) -> str:
        """Its name in a report's JSON."""
        return _DESCRIBED[self][1]

    @property
    def words(self) -> str:
        """Its name where no block stands beside it."""
        return _DESCRIBED[self][2]


_DESCRIBED: dict[Role, tuple[Block, str, str]] = {
    Role.OTHER: ("other", "other", "other kernels"),
    Role.GEMM: ("other", "gemm", "GEMMs"),
    Role.CONVOLUTION: ("other", "convolution", "convolutions"),
    Role.LAYOUT: ("other", "layout", "layout conversions"),
    Role.ELEMENTWISE: ("other", "elementwise", "elementwise kernels"),
    Role.SOFTMAX: ("other", "softmax", "softmax"),
    Role.EMBEDDING: ("embedding", "embedding", "embedding, positions and masks"),
    Role.NORM: ("norm", "norm", "normalisation"),
    Role.RESIDUAL: ("other", "residual", "residual adds"),
    Role.QKV: ("attention", "qkv", "QKV projections"),
    Role.ROTARY: ("attention", "rotary", "rotary embedding"),
    Role.CACHE_UPDATE: ("attention", "cache update", "KV cache update and mask"),
    Role.CACHE_COPY: ("attention", "cache copy", "copies of keys and values"),
    Role.CACHE_EXPANSION: ("attention", "cache expansion", "expansion of the latent cache"),
    Role.SCORES: ("attention", "scores", "attention"),
    Role.OUTPUT: ("attention", "output projection", "attention output projection"),
    Role.IN_ATTENTION: ("attention", "other", "other work in attention"),
    Role.GATE_AND_UP: ("mlp", "gate and up", "MLP gate/up projections"),
    Role.ACTIVATION: ("mlp", "activation", "MLP activation"),
    Role.DOWN: ("mlp", "down", "MLP down projection"),
    Role.IN_MLP: ("mlp", "other", "other work in the MLP"),
    Role.ROUTER: ("moe", "router", "MoE router"),
    Role.REGROUPING: ("moe", "regrouping", "regrouping tokens by expert"),
    Role.WEIGHT_GATHER: ("moe", "weight gather", "copies of expert weights"),
    Role.EXPERTS: ("moe", "experts", "expert GEMMs"),
    Role.EXPERT_ACTIVATION: ("moe", "activation", "the experts' activation"),
    Role.QUANTIZATION: ("moe", "quantization", "quantising for the experts"),
    Role.COMBINING: ("moe", "combining", "combining the experts"),
    Role.SHARED_EXPERT: ("moe", "shared expert", "shared expert"),
    Role.IN_MOE: ("moe", "other", "other work in the MoE layer"),
    Role.HEAD: ("head", "head", "output head"),
    Role.SAMPLING: ("head", "sampling", "sampling"),
    Role.LOSS: ("loss", "loss", "loss"),
    Role.OPTIMIZER: ("optimizer", "optimizer", "optimizer"),
    Role.COLLECTIVE: ("communication", "collective", "exposed communication"),
}
BLOCK_OF_ROLE = np.array([BLOCKS.index(role.block) for role in Role], dtype=np.int8)
