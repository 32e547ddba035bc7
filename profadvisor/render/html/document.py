"""Filling a template, with its style, scripts and data inside the file and a policy that allows no request."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import jinja2
from markupsafe import Markup

from profadvisor.render.html.plot import Plot
from profadvisor.support import wording

_HERE = Path(__file__).parent
_BOKEH = ("bokeh.min.js", "bokeh-api.min.js")


def fill(
    template: str,
    plots: Iterable[Plot | None] = (),
    table: object = None,
    strip_data: Mapping[str, object] | None = None,
    **context: object,
) -> str:
    """`table` is the data of the kernel table and `strip_data` that of each strip, for a page that has them."""
    drawn = {each.id: asdict(each) for each in plots if each}
    scripts = [_static("page.js")]
    if table:
        scripts.append(_static("kernels.js"))
    if drawn or strip_data:
        scripts += [*map(_bokeh, _BOKEH), _static("plots.js")]
    if strip_data:
        scripts.append(_static("strip.js"))
    # Bokeh styles its canvases inline and carries its icons as data URLs.
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_digest, scripts))}; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return (
        _environment()
        .get_template(template)
        .render(
            policy=policy,
            style=_static("page.css") + _static("parts.css") + _static("step.css"),
            scripts=scripts,
            data={"plots": drawn, "table": table, "strips": strip_data},
            **context,
        )
    )


@cache
def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


@cache
def _bokeh(name: str) -> Markup:
    """Read from the installed package: importing it would take longer than the rest of the page."""
    file = Path(str(distribution("bokeh").locate_file(f"bokeh/server/static/js/{name}")))
    return Markup(file.read_text(encoding="utf-8"))


@cache
def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _literal(value: object) -> object:
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _or_dash(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "-" if value is None else show(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_literal,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for show in (wording.duration, wording.percent, wording.number, wording.factor):
        environment.filters[show.__name__] = _or_dash(show)
    environment.filters["counted"] = wording.count
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment
