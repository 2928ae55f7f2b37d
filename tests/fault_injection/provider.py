"""An unreliable refund system that records every request, and never deduplicates.

Its records are a paged list of each order's entries, behind a cache.
"""

import json
import random
import time
import zlib
from typing import NamedTuple
from urllib.parse import urlencode

from tests.fault_injection.checker import APPROVAL_ORDER_PREFIX
from tests.support.effects import to_toml
from tests.support.loopback import LoopbackServer, reset_connection, respond_with

ACTION = "refund"
TIMEOUT = 2
# Longer than any freeze: a frozen dispatcher's request may still be in flight.
FINAL_AFTER_UNCERTAIN = 15
PAGE_SIZE = 2
CACHE_TTL = 3
# Short enough that undecided approvals expire during a drill, and some race with a decision.
APPROVAL_TTL = 10


class Received(NamedTuple):
    effect_id: str
    order: str
    applied: bool


class Cache:
    """A shared HTTP cache that ignores `no-cache`, and sends `Age` in whole seconds on a hit.

    `fetch(key)` returns the origin's body and headers.
    """

    def __init__(self, fetch):
        self.hit_count = 0
        self._fetch, self._entries = fetch, {}

    def get(self, key):
        now = time.monotonic()
        if (entry := self._entries.get(key)) and now - entry[0] < CACHE_TTL:
            stored_at, body, headers = entry
            self.hit_count += 1
            return body, headers | {"Age": int(now - stored_at)}
        body, headers = self._fetch(key)
        self._entries[key] = now, body, headers
        return body, headers

    def prefill(self, key):
        """Another client's read."""
        self._entries[key] = time.monotonic(), *self._fetch(key)


class Provider:
    def __init__(self, seed):
        self.received = []
        self.records_are_reliable = False
        self.cache = Cache(self._build_page)
        self.later_page_read_count = 0
        self._refunds = {}
        self._random = random.Random(seed)
        self._api, self._records = (
            LoopbackServer(self._handle_refund),
            LoopbackServer(self._handle_read),
        )

    def stop(self):
        self._api.stop()
        self._records.stop()

    def _handle_refund(self, call):
        behaviours = {
            # (applies, seconds before it does, response): weight
            (True, 0, respond_with(200)): 76,
            (False, 0, respond_with(402)): 5,
            (False, 0, respond_with(200)): 3,
            (True, 0, respond_with(500)): 6,
            (False, 0, respond_with(503)): 3,
            (True, 0, reset_connection): 6,
            (True, TIMEOUT + 0.5, respond_with(200)): 1,
        }
        [(applies, delay, response)] = self._random.choices(list(behaviours), behaviours.values())
        effect_id, order = call.headers["idempotency-key"], json.loads(call.body)["order"]
        self.received.append(Received(effect_id, order, applies))
        if self._random.random() < 0.15:  # The verifier will get pages from before the refund.
            for page_number in (1, 2):
                self.cache.prefill((order, page_number))
        time.sleep(delay)
        if applies:
            self._refunds.setdefault(order, []).append(effect_id)
        return response

    def _handle_read(self, call):
        if not self.records_are_reliable and self._random.random() < 0.1:
            return self._random.choice(
                [respond_with(503), respond_with(200, b"<html>"), reset_connection]
            )
        page_number = int(call.query.get("page", 1))
        self.later_page_read_count += page_number > 1
        body, headers = self.cache.get((call.query["order"], page_number))
        return respond_with(200, body, **headers)

    def _build_page(self, key):
        """The body and headers of one page of an order's entries. Its refund is the last entry."""
        order, page_number = key
        other_entry_count = zlib.crc32(order.encode()) % (2 * PAGE_SIZE + 1)
        entries = [{"effect": f"charge-{index}"} for index in range(other_entry_count)]
        entries += [{"effect": effect_id} for effect_id in self._refunds.get(order, [])]
        end = page_number * PAGE_SIZE
        next_query = urlencode({"order": order, "page": page_number + 1})
        headers = {"Link": f'</entries?{next_query}>; rel="next"'} if end < len(entries) else {}
        return {"order": order, "entries": entries[end - PAGE_SIZE : end]}, headers

    def build_actions_file(self, organizations):
        action = {
            "organizations": organizations,
            "subject": "order:{order}",
            "input": {
                "type": "object",
                "required": ["order"],
                "properties": {"order": {"type": "string"}},
            },
            "provider": {
                "connection": "refunds",
                "method": "POST",
                "path": "/refunds",
                "json": "{'order': input.order}",
                "timeout": TIMEOUT,
            },
            "verifier": "refunded@1",
            "approval": {
                "when": f"input.order.startsWith('{APPROVAL_ORDER_PREFIX}')",
                "expires": APPROVAL_TTL,
            },
            "recheck": [1, 4],
            "max_unknown": 100_000,
            "claims": {"committed": "It is refunded.", "disproved": "It is not refunded."},
        }
        verifier = {
            "connection": "records",
            "path": "/entries?order={order}",
            "timeout": TIMEOUT,
            "present": "body.entries.exists(entry, entry.effect == effectId)",
            "absent": "body.order == input.order && body.entries.all(e, e.effect != effectId)",
            "final_after": 0,
            "final_after_uncertain": FINAL_AFTER_UNCERTAIN,
        }
        connections = {"refunds": {"url": self._api.url}, "records": {"url": self._records.url}}
        return to_toml(
            {
                "connections": connections,
                "actions": {ACTION: action},
                "verifiers": {"refunded@1": verifier},
            }
        )
