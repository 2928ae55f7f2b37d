"""Reads by HEAD and POST, and rules on XML, `text` and `headers`, against a loopback server."""

import json

import pytest

from reconciliation.actions.loader import parse_catalog
from reconciliation.plugins import Request
from reconciliation.rules.xml_body import MAX_NODES
from tests.support.effects import to_toml
from tests.support.loopback import respond_raw, respond_with

LISTING = {
    "present": "has(body.List.Item) && body.List.Item.exists(i, i.Key == effectId)",
    "absent": "!has(body.List.Item) || body.List.Item.all(i, i.Key != effectId)",
}
NEXT_TOKEN = "body.List.IsTruncated == 'true' ? {'token': body.List.Token} : null"
TEXT = {"present": "text.contains(effectId)", "absent": "!text.contains(effectId)"}
ITEMS = {
    "present": "body.items.exists(i, i == effectId)",
    "absent": "body.items.all(i, i != effectId)",
}
GRAPHQL = ITEMS | {
    "method": "POST",
    "json": "{'query': 'query($a: String) { items(after: $a) }', 'variables': {'a': cursor}}",
    "next_page": "body.hasNextPage ? body.endCursor : null",
}


@pytest.fixture
def server(loopback):
    return loopback(None)


@pytest.fixture
def read(server):
    """A function that reads the effect `e1` with a verifier's `keys`, and returns the finding.

    `response` is a body, or a function from a request to a behaviour.
    """

    def read_finding(keys, response, status=200, **headers):
        fixed = None if callable(response) else respond_with(status, response, **headers)
        server.script = (lambda _call: fixed) if fixed else response
        verifier = {"connection": "c", "path": "/list", "final_after": 0, "timeout": 60} | keys
        document = {"connections": {"c": {"url": server.url}}, "verifiers": {"v@1": verifier}}
        reader = parse_catalog(to_toml(document)).verifiers["v@1"].reader
        return reader.read(Request("e1", "shipper", "a", {})).finding.value

    return read_finding


def build_listing(*keys, token=None):
    items = "".join(f"<Item><Key>{key}</Key></Item>" for key in keys)
    marker = f"<IsTruncated>{str(bool(token)).lower()}</IsTruncated><Token>{token}</Token>"
    return f'<?xml version="1.0"?><List xmlns="urn:s3">{marker}{items}</List>'.encode()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (build_listing(), "absent"),
        (b"<List/>", "absent"),
        (build_listing("a"), "absent"),
        (build_listing("a", "b"), "absent"),
        (build_listing("e1"), "present"),
        (build_listing("a", "e&#49;"), "present"),
        (b'<s:List xmlns:s="urn:s"><s:Item><s:Key a="b">e1</s:Key></s:Item></s:List>', "present"),
        ("<List><Item><Key>e1</Key></Item></List>".encode("utf-16"), "present"),
        (b'<?xml version="1.0" encoding="latin-1"?><List><Name>\xe9</Name></List>', "absent"),
        (build_listing("e1", token="t"), "present"),
        (build_listing("a", token="t"), "inconclusive"),
        (build_listing(token="t"), "inconclusive"),
        (b"<List><Item><Key>a</Key><Key>e1</Key></Item></List>", "inconclusive"),
        (
            b'<List><Item><Key>a</Key></Item><Item xmlns="u"><Key>b</Key></Item></List>',
            "inconclusive",
        ),
        (b"<List>Down for maintenance</List>", "inconclusive"),
        (b"<List><Error>Try again</Error></List>", "inconclusive"),
        (b"<Error><Code>SlowDown</Code></Error>", "inconclusive"),
        (build_listing("a")[:-3], "inconclusive"),
        (b'<!DOCTYPE List [<!ENTITY a "b">]><List>&a;</List>', "inconclusive"),
        pytest.param(b"<List>%b%b</List>" % (b"<a>" * 64, b"</a>" * 64), "inconclusive", id="deep"),
        pytest.param(b"<List>%b</List>" % (b"<a/>" * MAX_NODES), "inconclusive", id="wide"),
        pytest.param(b'<List xmlns="%b"/>' % (b"u" * 513), "inconclusive", id="namespace"),
        pytest.param(
            b'<List xmlns="%b">%b</List>' % (b"u" * 500, b"<a/>" * 40_000),
            "inconclusive",
            id="expanded",
        ),
    ],
)
def test_xml_listing(read, body, expected):
    assert read(LISTING, body) == expected


@pytest.mark.parametrize(
    ("rule", "content", "expected"),
    [
        ("size(body.R.A) == 1", "<A><B/><C/></A>", "present"),
        ("body.R.A[0] == 'x' && 'x' in body.R.A", "<A>x</A>", "present"),
        ("body.R.A.filter(a, true)[0].B.exists(b, b == 'x')", "<A><B>x</B></A>", "present"),
        ("body.R.A['@id'] == '1' && body.R.A['#text'] == ' x'", '<A id="1"> x</A>', "present"),
        ("body.R.A == '' && !has(body.R.B.C)", "<A/><B> </B>", "present"),
        ("'a-b' in body.R && body.R['a-b'] == 'x'", "<a-b>x</a-b>", "present"),
        ("body.R.Error == 'none'", "<Error>none</Error>", "present"),
        ("size(body.R.A) > 0", "<A/>", "inconclusive"),
        ("!has(body.Order)", "", "inconclusive"),
        ("!has(body.R.Body.Order)", "<Body><Fault>x</Fault></Body>", "inconclusive"),
    ],
)
def test_xml_takes_the_shape_that_the_rules_expect(read, rule, content, expected):
    assert read({"present": rule, "absent": "false"}, f"<R>{content}</R>".encode()) == expected


@pytest.mark.parametrize(("last_key", "expected"), [("e1", "present"), ("b", "absent")])
def test_xml_pages_are_all_read_even_after_an_empty_one(read, last_key, expected):
    pages = {None: build_listing(token="2"), "2": build_listing("a", token="3")}
    pages["3"] = build_listing(last_key)
    deleted = {"present": LISTING["absent"], "absent": LISTING["present"]}

    def respond(call):
        return respond_with(200, pages[call.query.get("token")])

    assert read(LISTING | {"next_page": NEXT_TOKEN}, respond) == expected
    assert {read(deleted | {"next_page": NEXT_TOKEN}, respond), expected} == {"present", "absent"}


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (b"a e1", {}, "present"),
        (b"a", {}, "absent"),
        (b"\xff a", {}, "inconclusive"),
        ("e1".encode("utf-16-le"), {}, "inconclusive"),
        (b"\x1f\x8b", {"Content-Encoding": "gzip"}, "inconclusive"),
        (b"a", {"Content-Encoding": "br"}, "inconclusive"),
        pytest.param(b"a" * (4 << 20) + b"e1", {}, "inconclusive", id="truncated"),
        (build_listing("a", token="t"), {}, "inconclusive"),
        (b"a", {"X-Next-Page": "2"}, "inconclusive"),
    ],
)
def test_text(read, body, headers, expected):
    assert read(TEXT, body, **headers) == expected


def test_text_is_missing_only_if_no_page_has_it(read):
    def respond(call):
        first = respond_with(200, b"a", Link='</list?p=2>; rel="next"')
        return respond_with(200, b"e1") if call.query else first

    assert read(TEXT, respond) == "present"
    assert read({"present": TEXT["absent"], "absent": TEXT["present"]}, respond) == "absent"


def test_head_reads_headers(read, server):
    keys = {"method": "HEAD", "present": "headers['x-ref'] == effectId"}
    keys |= {"absent": "headers['x-ref'] != effectId", "headers": {"X-Org": "{organizationId}"}}

    assert read(keys, b"", **{"X-Ref": "e1", "Content-Length": 99}) == "present"
    assert (server.calls[0].method, server.calls[0].headers["x-org"]) == ("HEAD", "shipper")
    assert read(keys, b"", **{"X-Ref": "a"}) == "absent"
    assert read(keys, b"") == "inconclusive"
    assert read(keys, b"", **{"X-Ref": "a", "X-Next-Page": "2"}) == "inconclusive"


def test_rule_may_read_the_total_count(read):
    count = "int(headers['x-total-count'])"
    keys = {"present": f"{count} > 0", "absent": f"{count} == 0"}

    assert read(keys, [], **{"X-Total-Count": "7"}) == "present"


def test_graphql_cursor(read, server):
    def respond(call):
        cursor = json.loads(call.body)["variables"]["a"]
        items = ["e1" if cursor else "a"]
        return respond_with(200, {"items": items, "hasNextPage": not cursor, "endCursor": 'c"'})

    assert read(GRAPHQL, respond) == "present"
    assert [json.loads(call.body)["variables"]["a"] for call in server.calls] == [None, 'c"']


def test_incomplete_graphql_response_proves_nothing(read):
    page = {"items": [], "hasNextPage": False, "endCursor": None}

    assert read(GRAPHQL, page) == "absent"
    assert read(GRAPHQL, page | {"errors": [{"message": "Timeout"}]}) == "inconclusive"
    assert read(GRAPHQL, page | {"hasNextPage": True}) == "inconclusive"


def test_page_number_in_a_body_template(read, server):
    keys = ITEMS | {"method": "POST", "next_page": "size(body.items) > 0"}
    keys |= {"body": "<page>{page}</page>", "content_type": "text/xml"}

    def respond(call):
        return respond_with(200, {"items": ["a"] if b"1" in call.body else []})

    assert read(keys, respond) == "absent"
    assert [call.body for call in server.calls] == [b"<page>1</page>", b"<page>2</page>"] * 2


@pytest.mark.parametrize(
    ("method", "link", "expected"),
    [
        ("POST", "/list?action=list&page=2", "present"),
        ("POST", "/cancel?action=list&page=2", "inconclusive"),
        ("POST", "/list?action=cancel&page=2", "inconclusive"),
        ("POST", "/list?action=list&action=cancel", "inconclusive"),
        ("GET", "/list?query=mutation%7Bcancel%7D", "inconclusive"),
    ],
)
def test_link_cannot_redirect_a_read_to_another_operation(read, server, method, link, expected):
    def respond(call):
        first = respond_with(200, {"items": []}, Link=f'<{link}>; rel="next"')
        return first if call.query.get("page") == "1" else respond_with(200, {"items": ["e1"]})

    assert read(ITEMS | {"method": method, "path": "/list?action=list&page=1"}, respond) == expected
    assert len(server.calls) == (2 if expected == "present" else 1)


OPTIONAL_ITEMS = {
    "present": f"has(body.items) && body.items != null && {ITEMS['present']}",
    "absent": f"!has(body.items) || body.items == null || {ITEMS['absent']}",
}
ANY_ITEM = {"present": "has(body.items)", "absent": "!has(body.items)"}


@pytest.mark.parametrize(
    ("keys", "body", "expected"),
    [
        (OPTIONAL_ITEMS, {"has_more": True}, "inconclusive"),
        (OPTIONAL_ITEMS, {"total_count": 3, "warnings": []}, "inconclusive"),
        (OPTIONAL_ITEMS, {"items": None, "nextPageToken": "t"}, "inconclusive"),
        (ANY_ITEM, {"nextPageToken": "t"}, "inconclusive"),
        (OPTIONAL_ITEMS, {"has_more": False, "total_count": 0}, "absent"),
        (ANY_ITEM, {}, "absent"),
        (ANY_ITEM, {"items": ["e1"], "nextPageToken": "t"}, "present"),
        # The marker belongs to a list that no rule reads.
        (ANY_ITEM, {"lines": {"data": ["a"], "has_more": True}}, "absent"),
    ],
)
def test_omitted_json_list_may_continue_on_another_page(read, keys, body, expected):
    assert read(keys, body) == expected


@pytest.mark.parametrize("keys", [OPTIONAL_ITEMS, ANY_ITEM])
def test_page_that_omits_its_list_does_not_prove_a_deletion(read, keys):
    deleted = {"present": keys["absent"], "absent": keys["present"]}

    def respond(call):
        first = respond_with(200, {}, Link='</list?p=2>; rel="next"')
        return respond_with(200, {"items": ["e1"]}) if call.query else first

    assert read(deleted, respond) == "absent"


@pytest.mark.parametrize(
    ("rule", "body", "status", "expected"),
    [
        ("true", {"ok": False, "error": "ratelimited"}, 200, "inconclusive"),
        ("true", {"errors": []}, 200, "absent"),
        ("true", {"items": ["a"], "error": "One field is deprecated."}, 200, "absent"),
        ("body.error == 'no_items'", {"error": "no_items"}, 200, "absent"),
        ("status == 404", {"error": "Not found"}, 404, "absent"),
    ],
)
def test_json_error_is_not_an_empty_list(read, rule, body, status, expected):
    keys = {"absent": f"{rule} && ({OPTIONAL_ITEMS['absent']})", "statuses": [status]}

    assert read(OPTIONAL_ITEMS | keys, body, status) == expected


@pytest.mark.parametrize(("step", "expected"), [(1, "absent"), (2, "inconclusive")])
def test_list_that_ends_below_its_total_proves_no_absence(read, step, expected):
    pages = {"1": ["a"], "2": ["b"], "3": ["c"]}

    def respond(call):
        items = pages.get(call.target.rpartition("=")[2], [])
        return respond_with(200, {"items": items, "total_count": 3})

    next_page = f"size(body.items) > 0 ? {{'page': (page - 1) * {step} + {step + 1}}} : null"

    assert read(ITEMS | {"path": "/list?page=1", "next_page": next_page}, respond) == expected


@pytest.mark.parametrize(
    ("framing", "is_absent"), [(b"Content-Length: 2\r\n", True), (b"Connection: close\r\n", False)]
)
def test_text_that_may_be_cut_short_proves_nothing(read, framing, is_absent):
    response = respond_raw(b"HTTP/1.0 200 OK\r\n" + framing + b"\r\nab")

    assert (read(TEXT, lambda _call: response) == "absent") is is_absent
