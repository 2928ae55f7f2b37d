"""The `dryRun` parameter, and its responses, which share no field with a stored record."""

from typing import ClassVar

import orjson
from django.http import HttpResponse

from broker.api.responses import build_json_response
from broker.api.views import PartnerView
from broker.core.batches import BatchItemResult, unwrap_single_result
from broker.core.problems import Problem, make_validation_error


class DryRunView(PartnerView):
    """A view whose POST takes `?dryRun=true`."""

    write_parameters: ClassVar[set[str]] = {"dryRun"}

    def is_dry_run(self) -> bool:
        """Raise `validation-failed` for a value other than `true` or `false`."""
        value = self.write_query.get("dryRun", "false")
        if value not in {"true", "false"}:
            raise make_validation_error("/dryRun", "Use one of: true, false.")
        return value == "true"


def build_dry_run_response(
    results: list[BatchItemResult], *, member: str | None = None
) -> HttpResponse:
    """Return the response for the one item of `results`, or raise it if it is a `Problem`."""
    result = unwrap_single_result(results)
    return build_json_response({"dryRun": True} | _serialize_result(result, set(), member))


def build_batch_dry_run_response(
    results: list[BatchItemResult], *, member: str | None = None
) -> HttpResponse:
    """Return an item for each of `results`. One that is stored is included as `member`, if set."""
    unstored_ids = {r.id for r in results if not (isinstance(r, Problem) or r.replayed)}
    items = [_serialize_result(result, unstored_ids, member) for result in results]
    return build_json_response({"dryRun": True, "items": items})


def _serialize_result(
    result: BatchItemResult, unstored_ids: set[str], member: str | None
) -> dict[str, object]:
    """Omit `unstored_ids`, which a replay of or a conflict with an earlier item would name."""
    if isinstance(result, Problem):
        problem = result.to_json()
        if problem.get("headOutcomeId") in unstored_ids:
            del problem["headOutcomeId"], problem["referenceVersion"]
        return {"wouldRespond": result.status, "existingId": None, "problem": problem}
    if not result.replayed or result.id in unstored_ids:
        return {"wouldRespond": 200 if result.replayed else 201, "existingId": None}
    stored = {member: orjson.Fragment(result.text)} if member else {}
    return {"wouldRespond": 200, "existingId": result.id, **stored}
