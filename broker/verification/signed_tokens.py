"""Collecting the checkpoints, certificates and statements of one key that a verification accepted.

A revocation countersigns these copies. Reading the tables again would also countersign whatever
was written there after the verification's snapshot.
"""

import json
from collections.abc import Iterator
from typing import IO

from broker.checkpoints.digests import MAX_POSITION
from broker.checkpoints.jose import TokenType, VerifiedPayload
from broker.checkpoints.models import Checkpoint
from broker.checkpoints.signing import KeyList
from broker.core.integrity import Violation


class SignedTokenCollector:
    """Spools to `file` each token whose validity depends on the replaced key `key_id`.

    A checkpoint of that key is authentic only if an unbroken hash chain links it to the anchor:
    the first checkpoint that the next key signed. The verification visits them oldest first.
    """

    def __init__(self, key_id: str, keys: KeyList, file: IO[str]) -> None:
        self._key_id, self._file = key_id, file
        later = Checkpoint.objects.filter(position__gt=keys.retired[key_id]).order_by("position")
        self._anchor_position = later.values_list("position", flat=True).first() or MAX_POSITION
        self._is_past_anchor = False
        self._rejected_ids: set[str] = set()

    def add_token(self, token: str, kind: TokenType, verified: VerifiedPayload) -> None:
        """Spool `token` if it needs a countersignature. Pass this as `KeyList.observer`."""
        if verified.key_id != self._key_id:
            if kind == "checkpoint" and verified.payload["position"] >= self._anchor_position:
                self._is_past_anchor = True
        elif kind in {"certificate", "redaction"}:
            print(json.dumps([token, str(verified.payload["id"])]), file=self._file)
        elif not self._is_past_anchor:
            print(json.dumps([token, None]), file=self._file)

    def add_violation(self, violation: Violation) -> None:
        """Exclude the tokens that `violation` invalidates."""
        if violation.kind in {"certificate", "redacted version"}:
            self._rejected_ids.add(str(violation.id))
        elif (
            violation.kind == "checkpoint"
            and (position := int(str(violation.id))) <= self._anchor_position
        ):
            # The chain is broken here. Other tokens are verified later, so none is spooled yet.
            self._file.seek(0)
            self._file.truncate()
            self._is_past_anchor |= position == self._anchor_position

    def iter_valid_tokens(self) -> Iterator[str]:
        """Yield the checkpoints that link to the anchor, and other tokens with no violation."""
        self._file.seek(0)
        for token, row_id in map(json.loads, self._file):
            if row_id not in self._rejected_ids:
                yield token
