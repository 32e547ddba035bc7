"""Taking C++ kernel names apart: the function, a short form to show, and a key that all tools agree on."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from profadvisor.support.wording import clipped

_LONGEST = 4000  # nothing further into a name decides anything
_LONGEST_MANGLED = 20_000  # the demangler recurses, and CUTLASS's longest names are shorter
# A kernel returns void, which a template may compute: `std::enable_if<(8 > 0), void>::type kernel<8>(...)`. The
# condition can hold any bracket, so the type ends where the next qualified name with template arguments begins.
_CONDITION = re.compile(r"(?:typename )?[\w:]*\benable_if(?:_t)?<")
_RETURN_TYPE = re.compile(
    rf"""(?: (?!void\ ) [\w:\ ]+ < .*? >::type
           | {_CONDITION.pattern.replace(" ", "[ ]")} .*? >
           | decltype\ ?\( .*? \)
         ) \ (?=[\w:]+<)""",
    re.VERBOSE,
)
_ANY_FUNCTION = "\u2026"  # a name that is cut short before its first letter, which every function fits
_BRACKET = re.compile(r"[<>\[\]()]")
_CLOSES = {"<": ">", "[": "]", "(": ")"}
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|(?<!\w)<unnamed>::|unnamed>::")  # ncu drops the "<"
_WRAPPER = re.compile(r"(\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|device_kernel|[Kk]ernel2?)$")
# The words that say what a generic wrapper wraps.
_TELLING = re.compile(
    r"""\w+ (?: Functor\w* | Ops? | _functor | _kernel_cuda | _kernel_impl | KernelImpl | _cuda_out )
      | \w{3,}_kernel | launch_\w+ | cutlass_\w+ | \w* (?: Gem[mv] | Flash | Fmha | Conv ) \w*""",
    re.VERBOSE,
)
_CUTLASS_NAMESPACE = re.compile(r"cutlass_\w+::")
_WORD = re.compile(r"\w+")
_PLUMBING = re.compile(
    r"[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|gpu_\w+|\w*elementwise_kernel|enable_\w+|\w*wrapper\w*"
)
_CAST = re.compile(r"\((?:[\w: ]+)\)(?=-?\d)")
# A lambda is named after the function that holds it. Only nsys and ncu give that function's return type, and among its
# parameters they write `T1` where PyTorch writes the type out.
_OUTER_RETURN_TYPE = re.compile(r"(?:(?<=<)|(?<=, ))[\w:]++ (?=[\w:]++<)")
_OUTER_PARAMETERS = re.compile(r"(?<!lambda)\((?:[^()]|\([^()]*+\))*+\)(?=(?: const)?::)")
_TOKEN = re.compile(r"\b\w++(?!\s*::)")
_SPELLING = {"true": "1", "false": "0", "void": "", "const": "", "instance": "", "operator": ""}


def demangled(name: str) -> str:
    """A mangled C++ name as its source spells it. Any other name, or one that is cut short, stays as it is."""
    symbol, space, remark = name.partition(" ")
    if not name.startswith("_Z") or len(symbol) > _LONGEST_MANGLED:
        return name
    import pycxxfilt

    try:
        return (pycxxfilt.demangle(symbol) or symbol) + space + remark
    except ValueError:
        return name


@lru_cache(maxsize=1 << 16)
def _declaration(name: str) -> str:
    """The name without a computed return type, and without the anonymous namespaces that tools spell differently."""
    name = _ANONYMOUS.sub("", demangled(name)[:_LONGEST])
    return_type = _RETURN_TYPE.match(name)
    return name[return_type.end() :] if return_type else name


def _is_stand_in(name: str) -> bool:
    """A reader gives a name in parentheses where the file has none, as in `(range 3)`."""
    return name.startswith("(") and name.endswith(")") and not name.startswith("(anonymous")


@lru_cache(maxsize=1 << 16)
def _qualified(name: str) -> str:
    declaration = _declaration(name)
    if _is_stand_in(name) or _CONDITION.match(declaration):  # or cut short inside its return type
        return _ANY_FUNCTION
    before, *brackets = re.split(r"[<\[(]", declaration, maxsplit=1)
    if before.strip() and (brackets or before.startswith("void ")):
        return before.split()[-1]
    return before


def _without_parameters(declaration: str) -> str:
    """The text before the first parenthesis that is in no other bracket."""
    opened: list[str] = []
    for found in _BRACKET.finditer(declaration):
        bracket = found[0]
        if bracket == "(" and not opened:
            return declaration[: found.start()]
        if opened and bracket == _CLOSES[opened[-1]]:
            opened.pop()
        elif bracket in _CLOSES and not (bracket == "<" and opened[-1:] == ["("]):  # there it may be a comparison
            opened.append(bracket)
    return declaration


def base(name: str) -> str:
    """The qualified function, without return type, template arguments or parameters. A mangled name stays whole."""
    return name[:_LONGEST] if name.startswith("_Z") else _qualified(name)


def function(name: str) -> str:
    """The function alone, which is what ncu's `--kernel-name` matches."""
    return _qualified(name).rpartition("::")[2] or name


def _tokens(name: str) -> list[str]:
    text = _CAST.sub("", _without_parameters(_declaration(name)))
    text = _OUTER_RETURN_TYPE.sub("", _OUTER_PARAMETERS.sub("()", text))
    words = (_SPELLING.get(word, word) for word in _TOKEN.findall(text))
    return [word.rstrip("ul") if word[0].isdigit() else word for word in words if word]  # 2ul is 2


@lru_cache(maxsize=1 << 16)
def key(name: str) -> str:
    """The same text for one kernel as ncu, nsys and PyTorch spell it: no namespaces, casts or parameters."""
    return name if _is_stand_in(name) else " ".join(_tokens(name))


@lru_cache(maxsize=1 << 14)
def _is_telling(word: str) -> bool:
    return bool(_TELLING.fullmatch(word)) and not _PLUMBING.fullmatch(word)


@lru_cache(maxsize=1 << 16)
def stem(name: str) -> str:
    """The function, and for a generic wrapper the operation that it wraps."""
    own = function(name)
    if own == _ANY_FUNCTION:
        own = name if _is_stand_in(name) else "(name cut short)"
    elif _WRAPPER.match(own):
        words = dict.fromkeys(_WORD.findall(_CUTLASS_NAMESPACE.sub("", _declaration(name).partition(own + "<")[2])))
        if telling := next(filter(_is_telling, words), None):
            own = f"{'elementwise' if 'elementwise' in own else own}<{telling}>"
    return clipped(own, 56)


def shorten(names: Iterable[str]) -> dict[str, str]:
    """A short form of each name, no two alike."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[stem(name)].append(name)
    short = {}
    for common, members in groups.items():
        marks = _marks(members) if 1 < len(members) <= 50 else [""] * len(members)
        for place, (name, mark) in enumerate(zip(members, marks, strict=True), 1):
            if len(members) > 1 and (not mark or marks.count(mark) > 1):
                mark = f"#{place}"
            short[name] = f"{common} [{mark}]" if mark else common
    return short


def _marks(names: list[str]) -> list[str]:
    """For each name, the first few of its words that set it apart from the others."""
    words = [_tokens(name) for name in names]
    marks = []
    for own in words:
        rivals, picked = [other for other in words if other is not own], []
        for place, word in enumerate(own):
            if not rivals:
                break
            alike = [other for other in rivals if other[place : place + 1] == [word]]
            if len(alike) < len(rivals):
                picked.append(word.removesuffix("_kernel").removesuffix("_elementwise"))
                rivals = alike
        mark = ", ".join(picked)
        marks.append(mark if len(mark) <= 28 else "")
    return marks
