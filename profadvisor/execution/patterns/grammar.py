"""The patterns over the letters of `letters.py`. Each has an example, and tests/test_patterns.py matches it."""

import re

# For each pattern: launches as a real program makes them, and the part that the pattern takes.
EXAMPLES: dict[re.Pattern[str], tuple[str, str]] = {}


def _pattern(text: str, *, example: str, takes: str) -> re.Pattern[str]:
    compiled = re.compile(text, re.VERBOSE)
    EXAMPLES[compiled] = example, takes
    return compiled


# PyTorch splits a pass over more than 2 GiB into several launches, and the scores of a long sequence are that large.
# So a letter that repeats counts as one pass.
UNFUSED_ATTENTION = _pattern(
    r"""
    (?P<widened> CCC E [EC]{0,16} )?  # SDPA's unfused form casts all three to FP32, scales, and builds its mask
    G                   # queries times keys
    (?: E++ | C++ | [eF] ){0,8}         # scale, mask, cast
    (?: K*+ R++ (?: E++ | C++ ){1,2} )? # append attention sinks, by copies if that large, and subtract the maximum
    (?: S++             # the softmax as one kernel,
      | (?:R[EC]{1,2})? # or spelled out: subtract the maximum,
        e [EC]{0,2}     # exponentiate,
        R [EC]          # and divide by the sum
    )
    (?: E++ | C++ | [RF] ){0,8}         # cast, dropout
    G                   # times values
    (?(widened) C{0,2} )  # and casts back
    """,
    example="GCCGEECSCGCG",
    takes="GEECSCG",
)

LATE_VALUES = _pattern(
    r"""
    (?P<keys>G) F{0,4}
    (?P<scores>G) F{0,2} S
    (?P<values>G)       # their projection,
    (?= F{0,2} G )      # before the product with them
    """,
    example="NGGFFGSGFGFGN",
    takes="GFFGSG",
)

HAND_WRITTEN_ATTENTION = _pattern(
    r"""
    [A?]                # queries times keys, named for attention or for nothing known
    [ECeF]{0,3} S       # scale, mask and softmax
    [ECF]{0,2} [A?]     # times values
    """,
    example="NG?FS?GN",
    takes="?FS?",
)

# An attention call may be several kernels, such as one for the prompts and one for decode.
FUSED_ATTENTION = _pattern(r"A (?: [^GXMNA]{0,6} A )*", example="GFIAEAGN", takes="AEA")

SPELLED_NORM = _pattern(
    r"""
    C? E R              # widen, square, and take the mean
    [EC]{0,2} r E       # add epsilon, take the reciprocal root, and multiply
    (?: CEEC            # scale by one plus the weight, and narrow;
      | EC | CE | E     # or scale and narrow, in either order
    )?
    """,
    example="GECERErECEG",
    takes="CERErECE",
)

# Rotary embedding concatenates too, but multiplies and adds in between.
KV_COPY = _pattern(
    r"""
    KK                  # keys and values are each concatenated,
    (?:CC)?             # and each expanded for grouped queries,
    (?= [EC]{0,5} A | [EC]{0,2} G [EC]{0,8} S )  # just before attention, fused or not
    | CC (?= [EC]{0,5} A )                       # or they are only expanded
    """,
    example="EKEEKKCCAG",
    takes="KKCC",
)

QUANTISATION = _pattern(
    r"""
    [ECRe]{1,10}        # find the scale, and divide by it
    [qQ]                # cast to a narrow type
    [ECRqQ]{0,8}
    (?=[GX])
    """,
    example="NEREEqG",
    takes="EREEq",
)

DEQUANTISATION = _pattern(
    r"""
    (?: Q               # a kernel that is named for it,
      | C [EC]{0,3} E   # or a cast and then the scale,
      | [EC]{0,6} C E   # perhaps after unpacking the bits
    )
    C?
    (?=[GX])
    """,
    example="NCEG",
    takes="CE",
)

CHAIN = _pattern(r"[ECeRr]{2,}", example="GCERErECEG", takes="CERErECE")

EAGER_LAYER = _pattern(
    r"""
    (?P<router> G [EC]{0,2} )?
    (?P<gate>
        (?: [Se] [ECRe]{0,3} )?         # softmax or sigmoid
        T [To]{0,12}                    # top-k, which takes several kernels
        (?: [EC]{0,2} S )?              # some models take the softmax afterwards,
        (?: [EC]? R [EC]{1,3} )?        # or scale the weights to a sum of one
    )
    (?P<regroup> [ECeRIPOoHTKQqM]{1,120} )              # sort the tokens by expert, and gather them
    (?P<experts> [GX] (?: [ECeIPHKFQq]{0,40} [GX] )* )  # GEMMs, with activations between them
    (?P<combine>
        [ECIH]{0,8} [PKm]               # add each expert's rows to their tokens,
      | [ECI]{1,6} R (?! [EC]? r )      # or sum over the experts; a sum before rsqrt is the next normalisation
    )?
    """,
    example="AGGSToREOOIHHGEEGEIRECEREr",
    takes="GSToREOOIHHGEEGEIR",
)

# Top-k also serves sampling and beam search, and there a sampler follows it.
ROUTING_ALONE = _pattern(
    r"""
    [Se] [ECR]{0,3}             # softmax or sigmoid
    T [To]{0,12}                # top-k
    [ECRHIP]{0,12}
    [OH] [ECRHIOo]{0,60}        # sorting or counting,
    (?<=[OHo])                  # with which it ends
    (?! [ECRHIOoS]{0,30} Z )
    """,
    example="STToREOOOHE",
    takes="STToREOOOH",
)

# A recurrent net also repeats GEMMs and concatenates, but each of its rounds ends in elementwise work.
SIBLING_GEMMS = _pattern(
    r"""
      (?<!G) G{4,} K                                        # bare GEMMs, whose results are joined
    | (?<![GEe]) (?: G [Ee]{0,2} G? [Ee]{1,2} G ){3,} K     # whole MLPs, likewise
    | (?:
        [HIEC]{0,12} I [EC]{0,2}                            # gather an expert's tokens,
        G (?: [ECe]{0,4} G ){0,2}                           # run its MLP,
        [ECI]{0,4} P                                        # and add the result to those tokens
      ){3,}
    """,
    example="N" + "HIGEEGIEP" * 3 + "N",
    takes="HIGEEGIEP" * 3,
)
SIBLING_GEMMS_ENDINGS = ("GGGGK", "EGK", "eGK", "P")  # the search is slow, and a text without these has no match

NAMED_LAYER = _pattern(
    r"""
    (?: (?P<router>G) [EC]{0,2} M [^GXAN|]{0,12}? )?        # the router, and an engine's routing kernels
    (?P<experts> Q{0,2} X (?: [EFeCQq]{1,6} X | X )? )      # two expert GEMMs, with the activation between them
    """,
    example="NGMMXFXmN",
    takes="GMMXFX",
)
