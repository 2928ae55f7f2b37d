"""An ASGI application that serves a list in pages. Its only match is on the last page."""

import json
from functools import cache
from urllib.parse import parse_qs

PAGE_SIZE = 20
MATCHING_ID = "match"


@cache
def build_page(page_number, page_count):
    items = [{"id": f"item-{page_number}-{index}", "amount": index} for index in range(PAGE_SIZE)]
    if page_number == page_count:
        items[-1]["id"] = MATCHING_ID
    return json.dumps({"data": items, "has_more": page_number < page_count}).encode()


async def application(scope, _receive, send):
    """Serve `/{page_count}?page={page_number}`."""
    [page_number] = parse_qs(scope["query_string"].decode()).get("page", [1])
    body = build_page(int(page_number), int(scope["path"].removeprefix("/")))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
