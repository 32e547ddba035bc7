"""Attention over short sequences is bound by DRAM, as decode is, and must not be taken for it."""

import pytest
from conftest import metrics_csv, report_of

STEPS, COUNTERS = "profiled/vit.sqlite", "profiled/vit.csv"


@pytest.mark.parametrize(("files", "phase"), [((COUNTERS,), None), ((STEPS, COUNTERS), "forward")])
def test_an_encoder_gets_no_advice_for_decode(files, phase):
    """The counters alone show it by the size of the output."""
    report = report_of(*files)
    assert [(each.phase, each.regime) for each in report.attention] == [(phase, "memory")]
    assert "gqa-heads-apart" not in {each.rule for each in report.findings}


@pytest.mark.parametrize(
    ("sizes", "phase"), [("batch=512,seq=32", "forward"), ("batch=16,seq=4,kv_seq=2048", "decode")]
)
def test_a_shape_tells_short_prompts_from_drafted_tokens(analyze, sizes, phase):
    page = metrics_csv({"gpu__time_duration.sum": ("us", 60)}, name="flash_fwd_kernel")
    report = analyze(page, attention=f"heads=12,dim=64,{sizes}", gpu="h100-sxm")
    assert [each.phase for each in report.attention] == [phase]
