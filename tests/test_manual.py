"""The manual and the examples say what the product does today."""

import re
import runpy
import sys
import tomllib

import pytest
from conftest import ROOT

from profadvisor.engine import rulebook, settings
from profadvisor.execution.program import FACTS
from profadvisor.hardware.gpus import FEATURES
from profadvisor.naming.families import Classifier
from profadvisor.schema.report import Report

SAMPLES = runpy.run_path(str(ROOT / "docs/samples.py"))
PAGES = [*SAMPLES["PAGES"], ROOT / "CONTRIBUTING.md", ROOT / "examples/README.md"]
EXAMPLES = sorted(ROOT.glob("examples/[0-9]*.py"))


def name_of(page):
    return str(page.relative_to(ROOT))


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def in_code_spans(page):
    return set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`([^`\n]+)`", text_of(page)))))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if "<!-- output: begin" in text_of(page)], ids=name_of)
def test_quoted_output_is_current(page):
    assert len(SAMPLES["SAMPLE"].findall(text_of(page))) == text_of(page).count("<!-- output: begin")
    assert SAMPLES["current"](page) == text_of(page), "run make docs"


def test_the_readme_shows_a_floor_and_a_plan():
    sample = SAMPLES["SAMPLE"].search(text_of("README.md"))[0]
    assert "floor" in sample and "\nPlan" in sample


@pytest.mark.quick
def test_the_readmes_figures_are_those_of_the_pages_that_it_cites():
    section = text_of("README.md").partition("## Accuracy and limits")[2].partition("\n## ")[0]
    checked = 0
    for bullet in section.split("\n- ")[1:]:
        cited = " ".join(text_of(page) for page in re.findall(r"\((docs/\w+\.md)", bullet))
        for stated in re.findall(r"[\d.]+x|\d+ of \d+|\d+ MB", " ".join(bullet.split())):
            assert stated in cited, "copy the page's new figure to the README"
            checked += 1
    assert checked


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.quick
def test_every_key_of_a_rule_is_documented():
    parts = (rulebook.Rule, rulebook.Trigger, rulebook.Condition, rulebook.Steps, rulebook.Step)
    keys = {field.alias or name for part in parts for name, field in part.model_fields.items()}
    assert {*keys, *FACTS, *FEATURES} - in_code_spans("docs/own-rules.md") == set()


@pytest.mark.quick
def test_every_part_of_the_json_is_documented():
    fields = {name for name, field in Report.model_fields.items() if not field.exclude}
    assert fields - in_code_spans("docs/reports.md") == set()


@pytest.mark.quick
def test_the_files_on_the_page_of_own_rules_load(save):
    rule, changed, families, own = re.findall(r"```toml\n(.*?)```", text_of("docs/own-rules.md"), re.DOTALL)
    rules = rulebook.load([save(rule, "rule.toml"), save(changed, "changed.toml")])
    assert rules["many-registers"].title == "Many registers"
    assert 50 in [condition.above for condition in rules["bank-conflicts"].trigger[0].when]
    assert Classifier([save(families, "families.toml")])("our_paged_v2").family == "attention"
    assert settings.Settings.model_validate(tomllib.loads(own)["tool"]["profadvisor"]).gpu == "h100"


@pytest.fixture
def example(capsys, monkeypatch):
    def run(number, *arguments):
        monkeypatch.setattr(sys, "argv", [str(EXAMPLES[number - 1]), *arguments])
        runpy.run_path(str(EXAMPLES[number - 1]), run_name="__main__")
        return capsys.readouterr().out

    return run


def figure(pattern, text):
    return float(re.search(pattern, text)[1])


@pytest.mark.quick
def test_each_example_is_listed_and_has_a_test():
    for path in EXAMPLES:
        assert path.name in text_of("examples/README.md")
        assert any(name.startswith(f"test_example_{int(path.name[:2])}_") for name in globals())


def test_example_1_gives_the_same_result_in_both_forms(example):
    unfused, fused = (figure(r"result: ([\d.]+)", example(1, "--tokens", "16", *more)) for more in ([], ["--fused"]))
    assert unfused == pytest.approx(fused, rel=0.01) and fused > 0


def test_example_2_finds_the_work_and_the_fix(example):
    printed = example(2)
    assert "needs 61.6 TFLOP" in printed  # 4,096 tokens through 6.98e9 weights, and causal attention in 32 layers
    assert figure(r"(\d+) ms after unfused-attention", printed) == pytest.approx(130, rel=0.15)  # as measured


def test_example_3_comes_close_to_the_steps_that_were_measured(example):
    printed = example(3)
    assert figure(r"gpu=h200: .* to ([\d.]+) ms", printed) == pytest.approx(8.4, rel=0.15)
    assert figure(r"batch=8: .* to ([\d.]+) ms", printed) == pytest.approx(15.8, rel=0.15)


def test_example_4_shows_a_floor_below_the_faster_kernel(example):
    before, _, after = example(4).partition("after: 158 us")
    assert "before: 474 us" in before and "small-tiles" in before and "small-tiles" not in after
    assert figure(r"floor of (\d+) us", before) < 158 and figure(r"floor of (\d+) us", after) < 158


def test_example_5_fails_only_the_old_program(example, shared_reports):
    printed = example(5)
    assert "the same program passes\nthe old program fails\n" in printed and "unfused-attention" in printed


def test_example_6_fires_its_own_rule(example):
    assert "Get below 128 registers; the kernel has 168." in example(6)  # as ncu's details page says
