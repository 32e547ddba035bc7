"""The roles of launches in models that torch.compile has fused and reordered."""

import pytest
from conftest import report_of


def launches_by_role(name):
    return {part.role: part.launches for part in report_of(name).phases[0].breakdown}


@pytest.mark.parametrize("model", ["vit", "bloom", "opt"])
def test_a_model_with_other_positions_has_no_rotary_embedding(model):
    """In its place ViT has casts, Bloom has copies and OPT builds a mask."""
    roles = launches_by_role(f"h200/{model}-compiled.json")
    assert "qkv" in roles and "rotary" not in roles


@pytest.mark.parametrize("name", ["models/llama8b-decode.compiled.sqlite", "h200/neox-compiled.json"])
def test_a_compiled_rotation_keeps_its_name(name):
    assert "rotary" in launches_by_role(name)


def test_an_mlp_that_runs_before_the_output_projection_is_not_taken_for_it():
    """By their shapes, the MLP's two GEMMs each do four times the work of the output projection."""
    floors = {part.role: part.floor_us for part in report_of("h200/neox-compiled.json").phases[0].breakdown}
    assert floors["gate and up"] == pytest.approx(floors["down"], rel=0.05)
    assert floors["down"] == pytest.approx(4 * floors["output projection"], rel=0.05)
