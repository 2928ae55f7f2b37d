import re
import threading
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import orjson
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from django.views.decorators.http import require_safe

from broker.api.responses import build_raw_json_response
from broker.api.views import require_safe_method
from broker.core.problems import PROBLEM_TYPES

# `cache` alone would let each of a new worker's concurrent requests build the document.
_render_lock = threading.Lock()


@require_safe_method
def openapi_view(request: HttpRequest) -> HttpResponse:
    with _render_lock:
        document = _render_document()
    return build_raw_json_response(document)


@cache
def _render_document() -> bytes:
    from broker.site.openapi.document import build_document

    return orjson.dumps(build_document())


@require_safe
def reference_view(request: HttpRequest) -> HttpResponse:
    return render(request, "docs/reference.html", {"title": "API reference"})


class _ProblemEntry(NamedTuple):
    code: str
    status: int
    title: str
    detail: SafeString


@require_safe
def problems_view(request: HttpRequest) -> HttpResponse:
    problems = [
        _ProblemEntry(
            code,
            problem_type.status,
            problem_type.title,
            _render_code_spans(problem_type.default_detail),
        )
        for code, problem_type in PROBLEM_TYPES.items()
    ]
    problems.sort(key=attrgetter("status"))
    return render(request, "docs/problems.html", {"title": "Problem codes", "problems": problems})


def _render_code_spans(text: str) -> SafeString:
    return mark_safe(re.sub("`(.+?)`", r"<code>\1</code>", escape(text)))
