"""Signals of a recurring run of launches. Times are for one occurrence."""

from profadvisor.scopes.run.scope import RUN, RunScope
from profadvisor.scopes.values import Flag, Floats, Texts, above, certain, share


@RUN.text("the launches form the pattern {}")
def pattern(r: RunScope) -> Texts:
    """One of kv-cache-copy, attention, moe-routing, expert-loop, sibling-gemms, weight-gather, quantization,
    dequantization, elementwise, optimizer, layout, latent-expansion, product, patches, grouped-convolution."""
    return r.table.pattern


@RUN.text("the kernels in a row are {}")
def sequence(r: RunScope) -> Texts:
    """What its launches do, in order."""
    return r.table.sequence


@RUN.text("its place in the model is {}")
def model_part(r: RunScope) -> Texts:
    """The part that most of its launches belong to, such as RMSNorm or rotary embedding."""
    return r.table.part


@RUN.flag("one of its launches concatenates tensors")
def concatenates(r: RunScope) -> Flag:
    return certain(r.table.concatenates)


@RUN.flag("one of its launches takes a tanh")
def applies_tanh(r: RunScope) -> Flag:
    """In attention, that is a soft cap on the scores."""
    return certain(r.table.applies_tanh)


@RUN.flag("its products broadcast one head of keys over all heads of queries")
def broadcasts_heads(r: RunScope) -> Flag:
    """Known only for attention whose shapes are recorded."""
    return above(r.table.broadcasts_heads, 0)


@RUN.flag("it adds a bias that is not contiguous")
def strided_bias(r: RunScope) -> Flag:
    """The bias's last stride is not 1. Known only for attention with an addition whose strides are recorded."""
    return above(r.table.strided_bias, 0)


@RUN.flag("it attends over at most 64 tokens")
def short_sequences(r: RunScope) -> Flag:
    """As in the windows of a vision model, and not in decode. Known only for attention whose shapes are recorded."""
    return above(r.table.short_sequences, 0)


@RUN.number("", "it adds up {} million terms")
def product_terms(r: RunScope) -> Floats:
    """Its multiply-adds, for a matrix product that is spelled out or done as a convolution."""
    return r.table.product_terms / r.table.occurrences / 1e6


@RUN.flag("the copies after the concatenation repeat the KV heads")
def repeats_heads(r: RunScope) -> Flag:
    """Inferred from their place, between a cache's concatenation and decode attention."""
    return certain(r.table.repeats_heads)


@RUN.number("launches", "one pass takes {} launches")
def run_launches(r: RunScope) -> Floats:
    return r.table.launches / r.table.occurrences


@RUN.number("GEMMs", "{} of them are GEMMs")
def run_gemms(r: RunScope) -> Floats:
    """GEMM launches in the run."""
    return r.table.gemms / r.table.occurrences


@RUN.number("us", "it takes {} each time")
def run_us(r: RunScope) -> Floats:
    """The kernel time of the run."""
    return r.table.total_ns / r.table.occurrences / 1e3


@RUN.number("%", "{} of that time is outside the GEMMs")
def outside_gemms(r: RunScope) -> Floats:
    """The share of the run's time in kernels other than GEMMs."""
    return share(r.table.total_ns - r.table.gemm_ns, r.table.total_ns)


@RUN.number("%", "each GEMM can occupy {} of the SMs")
def gemm_fill(r: RunScope) -> Floats:
    return share(r.table.gemm_filled_ns, r.table.gemm_ns)


@RUN.number("%", "that is {} of the time of the GEMM that follows")
def share_of_next(r: RunScope) -> Floats:
    """The run's time as a share of the next launch's."""
    return share(r.table.total_ns, r.table.next_ns)


@RUN.flag("its products run in FP32, in a model that is narrower")
def widened_products(r: RunScope) -> Flag:
    return certain(r.table.widened)
