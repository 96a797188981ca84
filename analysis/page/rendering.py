"""Fills templates, in which users' text stays text."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from ..audits.result import Audit
from . import figures, wording

# Controls but tab and newline, those that reorder text, and what UTF-8 cannot hold.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_LONGEST_TEXT = 2000
_LONGEST_NAME = 120


def render(template: str, audit: Audit | None = None, **values: Any) -> str:
    return _environment().get_template(template).render(audit=audit, **values).strip()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_inert,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, figures=figures)
    environment.filters.update(
        number=lambda value: f"{value:,}",
        percent=wording.percent,
        counted=wording.counted,
        name=lambda text: wording.shortened(text, _LONGEST_NAME),
        css=lambda share: f"{100 * share:.2f}%",
    )
    return environment


def _inert(value: Any) -> Any:
    """Every value that a template prints passes through here, and is then escaped."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = wording.shortened(value, _LONGEST_TEXT)
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
