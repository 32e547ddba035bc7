import csv

import pytest
from conftest import ROOT, report_of

from profadvisor import InputError
from profadvisor.naming import names
from profadvisor.naming.families import Classifier
from profadvisor.naming.patterns import needed_letters

pytestmark = pytest.mark.quick

with (ROOT / "tests/data/kernel_names.tsv").open() as file:
    LABELLED = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def test_families_and_libraries_of_real_names():
    kinds = map(Classifier(), (row["name"] for row in LABELLED))
    wrong = [
        row["name"]
        for row, kind in zip(LABELLED, kinds, strict=True)
        if kind.family not in row["family"].split("|") or (kind.library or "") != row["library"]
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("pattern", "letters"),
    [
        ("^MoE_?gate", "gate"),
        (r"(?<![a-z])topk(_x|_y)[|(]", "topk"),
        ("ab{0,2}", "a"),
        ("moe|expert", ""),
        (r"a\(|b\)", ""),
        ("(x|y)z", "z"),
        (r"\x41\d{10,20}(a(b))+c*", ""),
    ],
)
def test_the_letters_that_a_pattern_needs(pattern, letters):
    assert needed_letters(pattern) == letters


@pytest.mark.parametrize("name", ["moe_gated_gemm_hopper", "moe_gate_proj", "moe_gate_and_up_gemm", "expert_gated_mlp"])
def test_the_gate_of_an_experts_mlp_is_not_the_router(name):
    kind = Classifier()(name)
    assert (kind.family, kind.moe_phase) == ("moe-experts", "experts")


def test_users_extend_the_families(save):
    own = save('[[family]]\nname = "attention"\nmatch = ["^secret_"]', "own.toml")
    assert Classifier([own])("void secret_gemm<4>(float *)").family == "attention"
    with pytest.raises(InputError, match=r"own.toml: key 'family\[1\].match'.*regular expression"):
        Classifier([save('[[family]]\nname = "gemm"\nmatch = ["("]', "own.toml")])


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("void at::native::(anonymous namespace)::foo<float, Bar<int>>(int)", "foo"),
        ("void unnamed>::foo<1>(int)", "foo"),
        ("void unnamed>::foo<unnamed>::Lists<1>, float>(T1)", "foo"),
        ("void at::<unnamed>::foo<<unnamed>::Lists<1>, float>(T1)", "foo"),
        ("std::enable_if<!T7, void>::type internal::gemvx::kernel<int>(T13)", "kernel"),
        ("_ZN7cutlass6KernelINS_4gemmEEEvT_", "Kernel"),
        ("std::enable_if<(((8)>(0)))&&v::C<c10::Half>::exists, void>::type v::add_norm<c10::Half, 8>(int)", "add_norm"),
        ("enable_if<T2 > 0 && C<T1>::exists, void>::type add_norm<Half, 8>(T1 *)", "add_norm"),
        ("std::enable_if_t<(T1 < 4), void> small<2>(int)", "small"),
        ("std::enable_if<T2 > 0 && vllm::_typeConv\u2026", "\u2026"),
        ("void apply<4, unnamed>::f(T &)::[lambda() (instance 1)]::operator ()() lambda() (instance 2)]>(T2)", "apply"),
        ("_Z1kILi8EENSt9enable_ifIXgtT_Li0EEvE4typeEPf", "k"),
        ("_Z3ad", "_Z3ad"),
        ("_Z3addPf", "add"),
        ("copy[v1,abc](Array<int, 1>)", "copy"),
        ("x" * 20_000, "x" * 4000),
    ],
    ids=lambda text: text[:20],
)
def test_the_function_of_a_name(name, function):
    assert names.function(name) == function


def test_all_tools_spell_a_kernel_with_one_key():
    spellings = [
        "void at::k<8, at::f(at::T &)::[lambda(float) (instance 1)], 1, std::array<char *, 2>>(int, T2)",
        (
            "void at::native::k<(int)8, at::native::f(at::T &)::[lambda(float) (instance 1)], (bool)1, "
            "std::array<char *, (unsigned long)2>>(int, T2)"
        ),
        "void at::native::k<8, at::native::f(at::T&)::{lambda(float)#1}, true, std::array<char*, 2ul> >(int, float)",
    ]
    assert len(set(map(names.key, spellings))) == 1
    assert names.key(spellings[0]) != names.key(spellings[0].replace("<8", "<4"))


@pytest.mark.parametrize(
    ("in_nsys", "in_pytorch"),
    [
        (
            "void k<(int)128, void at::impl<at::Add<float>>(at::Iter &, const T1 &)::[lambda(int) (instance 1)]>(T3)",
            "void k<128, at::impl<at::Add<float> >(at::Iter&, at::Add<float> const&)::{lambda(int)#1}>(int)",
        ),
        (
            "void k<bool at::count<float, (bool)0>(at::Sum<T1, (bool)1>::type)::[lambda(long) (instance 2)]>(T1)",
            "void k<at::count<float, false>(at::Sum<float, true>::type)::{lambda(long)#2}>(float)",
        ),
        (
            "void k<void impl<copy(It &)::[lambda() (instance 3)]::operator ()() const::[lambda(float) (instance 1)]>"
            "(It &, const T1 &)::[lambda(int) (instance 1)]>(T1)",
            "void k<impl<copy(It&)::{lambda()#3}::operator()() const::{lambda(float)#1}>"
            "(It&, copy(It&)::{lambda()#3}::operator()() const::{lambda(float)#1} const&)::{lambda(int)#1}>(int)",
        ),
    ],
    ids=["parameters", "return type", "nested"],
)
def test_a_lambda_in_a_template_has_one_key(in_nsys, in_pytorch):
    assert names.key(in_nsys) == names.key(in_pytorch)
    assert names.key(in_nsys) != names.key(in_nsys.replace("float", "double"))


def test_a_mangled_name_has_the_key_of_its_source():
    assert names.key("_ZN2at4gemmILi64EfEEvPT0_") == names.key("void gemm<64, float>(T2 *)") == "gemm 64 float"


def test_short_names_are_short_and_distinct():
    short = {each.name: each.short_name for each in report_of("mixtral-generate.before.sqlite").kernels}
    assert len(set(short.values())) == len(short) > 80
    assert max(map(len, short.values())) < 90
    assert list(names.shorten(["void k<64, float>(T2)", "void k<128, float>(T2)"]).values()) == ["k [64]", "k [128]"]
