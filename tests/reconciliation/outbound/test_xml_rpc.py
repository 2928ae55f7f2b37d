"""An XML-RPC or SOAP fault is no evidence, and a read cannot repeat a reformatted XML write."""

from xmlrpc.client import Fault, dumps

import pytest

from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.plugins import Request
from tests.reconciliation.actions.test_actions_file import parse_with_changes
from tests.support.effects import VERIFIER, to_toml
from tests.support.loopback import respond_with

MISSING_TEXT = "!text.contains(effectId)"
XML_RPC_FAULT = dumps(Fault(10, "BAD_NAME"))
ENVELOPE = '<s:Envelope xmlns:s="urn:soap"><s:Body>{}</s:Body></s:Envelope>'
WRITE = '<a:call xmlns:a="urn:a" x="1" y="2"><name>add</name><note>{note}</note></a:call>'


@pytest.mark.parametrize(
    ("body", "absent_rule", "expected"),
    [
        (XML_RPC_FAULT, MISSING_TEXT, "inconclusive"),
        (ENVELOPE.format("<s:Fault>down</s:Fault>"), MISSING_TEXT, "inconclusive"),
        (dumps(([],), methodresponse=True), MISSING_TEXT, "absent"),
        (ENVELOPE.format("<Log><Fault>old</Fault></Log>"), MISSING_TEXT, "absent"),
        (XML_RPC_FAULT, "has(body.methodResponse.fault) && text.contains('BAD_NAME')", "absent"),
    ],
)
def test_fault_is_evidence_only_if_a_rule_selects_it(loopback, body, absent_rule, expected):
    server = loopback(lambda _call: respond_with(200, body.encode()))
    verifier = {"connection": "c", "path": "/RPC2", "final_after": 0, "timeout": 60}
    verifier |= {"present": "text.contains(effectId)", "absent": absent_rule}
    document = {"connections": {"c": {"url": server.url}}, "verifiers": {"v@1": verifier}}
    reader = parse_catalog(to_toml(document)).verifiers["v@1"].reader

    assert reader.read(Request("e1", "shipper", "a", {})).finding.value == expected


def parse_with_read_body(body):
    changes = {"A/provider/body": WRITE, "V/body": body}
    for table in ("A/provider", "V"):
        changes |= {f"{table}/method": "POST", f"{table}/content_type": "text/xml"}
    return parse_with_changes(changes)


@pytest.mark.parametrize(
    "body",
    [
        WRITE.replace("><", ">\n  <") + "\n",
        '<?xml version="1.0"?><!-- read -->' + WRITE,
        WRITE.replace("a:", "b:").replace(":a=", ":b="),
        WRITE.replace('x="1" y="2"', "y='2' x='1'"),
    ],
)
def test_read_that_reformats_the_write_is_refused(body):
    with pytest.raises(ActionsFileError, match="repeats the request"):
        parse_with_read_body(body)


@pytest.mark.parametrize("body", [WRITE.replace("add", "find"), WRITE.replace('"1"', '"0"')])
def test_read_with_another_xml_value_is_accepted(body):
    assert parse_with_read_body(body).verifiers[VERIFIER].reader.method == "POST"
