"""Only http and https URLs become links, and the text itself never changes."""

import html
import re

import pytest
from django.utils.html import strip_tags

from broker.portal.linkify import render_linkified

TICKET = "https://help.example/t/5512"


@pytest.mark.parametrize(
    ("text", "expected_urls"),
    [
        (f"See {TICKET}.", [TICKET]),
        (f"(see {TICKET}), or is it <{TICKET}>? '{TICKET}' “{TICKET}”", [TICKET] * 4),
        (f"ticket:{TICKET}\nHTTP://wiki/A_(b)!", [TICKET, "HTTP://wiki/A_(b)"]),
        (f"{TICKET}?a=1&copy=2&amp;b#c", [f"{TICKET}?a=1&copy=2&amp;b#c"]),
        ("http://[::1]:8000/ https://a.example/@ü", ["http://[::1]:8000/", "https://a.example/@ü"]),
        (f'{TICKET}"onclick="x <i>', [TICKET]),
        (f"{TICKET}{')' * 1900}", [TICKET]),
        ("javascript:alert(1) data:text/html,x ftp://a.example mailto:a@b.example", []),
        ("www.example.com example.com a@example.com //example.com xhttps://a.example", []),
        ("https:// http://. https:///path http://[bad httpſ://a.example", []),
        ("https://help.example@other.example https://a.example\\b.example", []),
        ("https://help.example/\u202egpj.exe", []),
        ("", []),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_links_are_exactly_the_http_urls(text, expected_urls):
    rendered = render_linkified(text)

    links = re.findall(r'<a href="([^"]*)"[^>]*>(.*?)</a>', rendered)
    assert [html.unescape(url) for url, label in links if url == label] == expected_urls
    assert rendered.count("<") == 2 * len(expected_urls)
    assert html.unescape(strip_tags(rendered)) == text
