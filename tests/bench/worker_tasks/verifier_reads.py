"""The same search of a paged list, by a verifier and by a plain httpx client."""

import itertools
import ssl
from functools import cache

import httpx

from reconciliation.actions.loader import parse_catalog
from reconciliation.plugins import Finding, Request
from tests.bench.measurement import require, time_calls
from tests.bench.paged_list import MATCHING_ID

ACTIONS_FILE = """
[connections.records]
url = "{url}"
ca_file = "{ca_file}"

[verifiers."listed@1"]
connection = "records"
path = "/{page_count}"
present = "body.data.exists(item, item.id == effectId)"
absent = "body.data.all(item, item.id != effectId)"
next_page = "body.has_more ? {{'page': page + 1}} : null"
final_after = 0
timeout = 60
"""


@cache
def get_reader(url, ca_file, page_count):
    text = ACTIONS_FILE.format(url=url, ca_file=ca_file, page_count=page_count)
    return parse_catalog(text).verifiers["listed@1"].reader


@cache
def get_httpx_client(url, ca_file):
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The test CA has no key identifiers.
    return httpx.Client(base_url=url, verify=context, trust_env=False)


def time_verifier(url, ca_file, page_count, seconds, _count):
    reader, request = get_reader(url, ca_file, page_count), Request(MATCHING_ID, "bench", "", {})

    def run_verifier(_key):
        reading = reader.read(request)
        require(reading.finding is Finding.PRESENT, f"The verifier returned {reading.finding}")

    return time_calls(run_verifier, "", 1, seconds)


def time_httpx(url, ca_file, page_count, seconds, _count):
    client = get_httpx_client(url, ca_file)

    def search_pages(_key):
        for page_number in itertools.count(1):
            body = client.get(f"/{page_count}?page={page_number}").raise_for_status().json()
            if any(item["id"] == MATCHING_ID for item in body["data"]):
                return
            require(body["has_more"], f"None of {page_number} pages has {MATCHING_ID}")

    return time_calls(search_pages, "", 1, seconds)
