"""The endpoints of execution references and outcomes."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from django.http import HttpResponse
from rest_framework.request import Request

from broker.api.event_records import Reader
from broker.api.filters import parse_query, parse_query_time
from broker.api.pagination import (
    MAX_PAGE_BYTES,
    PAGE_PARAMETERS,
    AudiencePagination,
    KeysetPagination,
    SerializedRow,
)
from broker.api.parsers import Batch, BatchParser
from broker.api.responses import build_batch_response, build_raw_json_response, build_write_response
from broker.api.views import PartnerListView, PartnerView
from broker.core.batches import WriteResult
from broker.core.problems import make_validation_error
from outcomes.api.dry_runs import DryRunView, build_batch_dry_run_response, build_dry_run_response
from outcomes.api.filters import OutcomeFilterSet, ReferenceFilterSet
from outcomes.api.pagination import ActualTimePagination, find_time_column
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.confirmation_requests import parse_confirmation
from outcomes.rules.items import parse_batch_item, parse_correction, parse_submission
from outcomes.selectors import build_not_found_error, read_history, read_outcomes, read_references
from outcomes.services import evidence, submissions
from outcomes.services.dry_runs import check_outcomes, check_references
from outcomes.services.references import create_reference, create_references


class ReferenceListView(DryRunView, PartnerListView):
    scopes = {"GET": "references:read", "POST": "references:write"}
    queryset = ExecutionReference.objects.all()
    filterset_class = ReferenceFilterSet
    pagination_class = AudiencePagination

    def serialize_page(self, page: Sequence[str]) -> Sequence[SerializedRow]:
        return read_references(list(page), self.caller.organization_id, max_bytes=MAX_PAGE_BYTES)

    def post(self, request: Request) -> HttpResponse:
        if self.is_dry_run():
            results = check_references(self.caller, [request.data])
            return build_dry_run_response(results, member="reference")
        written = create_reference(self.caller, request.data)
        return _build_write_response(written, "/execution-references")


class ReferenceBatchView(DryRunView):
    scopes = {"POST": "references:write"}
    parser_classes = [BatchParser]

    def post(self, request: Request) -> HttpResponse:
        items = cast(Batch, request.data).items
        if self.is_dry_run():
            results = check_references(self.caller, items)
            return build_batch_dry_run_response(results, member="reference")
        return build_batch_response(create_references(self.caller, items), member="reference")


class ReferenceDetailView(PartnerView):
    scopes = {"GET": "references:read"}

    def get(self, request: Request, id: str) -> HttpResponse:
        return _build_detail_response(self, id, read_references)


class OutcomeHistoryView(PartnerView):
    scopes = {"GET": "outcomes:read"}

    def get(self, request: Request, id: str) -> HttpResponse:
        query = parse_query(request, allowed={"asOf", *PAGE_PARAMETERS})
        paginator = KeysetPagination()
        paginator.start_page(query)
        try:
            as_of = parse_query_time(query["asOf"]) if "asOf" in query else None
        except ValueError as error:
            raise make_validation_error("/asOf", str(error)) from None
        organization_id = self.caller.organization_id
        rows = read_history(
            id,
            organization_id,
            after=paginator.after,
            as_of=as_of,
            limit=paginator.limit + 1,
            max_bytes=MAX_PAGE_BYTES,
        )
        return paginator.get_paginated_response(rows)


class OutcomeListView(DryRunView, PartnerListView):
    scopes = {"GET": "outcomes:read", "POST": "outcomes:write"}
    queryset = ExecutionOutcome.objects.all()
    filterset_class = OutcomeFilterSet
    pagination_class = AudiencePagination

    def get(self, request: Request) -> HttpResponse:
        if not (column := find_time_column(self.query)):
            return super().get(request)
        paginator, queryset = (
            ActualTimePagination(column),
            self.filter_queryset(self.get_queryset()),
        )
        return paginator.get_paginated_response(
            paginator.paginate_queryset(queryset, request, self)
        )

    def serialize_page(self, page: Sequence[str]) -> Sequence[SerializedRow]:
        return read_outcomes(list(page), self.caller.organization_id, max_bytes=MAX_PAGE_BYTES)

    def post(self, request: Request) -> HttpResponse:
        if self.is_dry_run():
            return build_dry_run_response(
                check_outcomes(
                    self.caller, [request.data], parse=parse_submission, allow_drafts=True
                )
            )
        written = submissions.submit_outcome(self.caller, request.data)
        return _build_write_response(written, "/execution-outcomes")


class OutcomeBatchView(DryRunView):
    scopes = {"POST": "outcomes:write"}
    parser_classes = [BatchParser]

    def post(self, request: Request) -> HttpResponse:
        batch = cast(Batch, request.data)
        if self.is_dry_run():
            return build_batch_dry_run_response(
                check_outcomes(self.caller, batch.items, parse=parse_batch_item, allow_drafts=True)
            )
        results = submissions.submit_batch(self.caller, batch.items, is_large=batch.is_large)
        return build_batch_response(results, member="outcome")


class OutcomeDetailView(PartnerView):
    scopes = {"GET": "outcomes:read"}

    def get(self, request: Request, id: str) -> HttpResponse:
        return _build_detail_response(self, id, read_outcomes)


class CorrectionCreateView(DryRunView):
    scopes = {"POST": "outcomes:write"}

    def post(self, request: Request, id: str) -> HttpResponse:
        if self.is_dry_run():
            parse = partial(parse_correction, outcome_id=id)
            return build_dry_run_response(check_outcomes(self.caller, [request.data], parse=parse))
        written = submissions.correct_outcome(self.caller, id, request.data)
        return _build_write_response(written, "/execution-outcomes")


class ConfirmationCreateView(DryRunView):
    scopes = {"POST": "outcomes:write"}

    def post(self, request: Request, id: str) -> HttpResponse:
        if self.is_dry_run():
            organization_id = self.caller.organization_id
            parse = partial(parse_confirmation, outcome_id=id, organization_id=organization_id)
            return build_dry_run_response(check_outcomes(self.caller, [request.data], parse=parse))
        written = submissions.confirm_outcome(self.caller, id, request.data)
        return _build_write_response(written, "/execution-outcomes")


class EvidenceBundleView(PartnerView):
    scopes = {"GET": "outcomes:read"}

    def get(self, request: Request, id: str) -> HttpResponse:
        parse_query(request, allowed=set())
        bundle = evidence.export_bundle(
            id, by=self.caller.actor, organization_id=self.caller.organization_id
        )
        return build_bundle_response(id, bundle)


def build_bundle_response(reference_id: object, bundle: str) -> HttpResponse:
    disposition = f'attachment; filename="evidence-{reference_id}.jws"'
    # Not application/jose, which client generators leave out.
    return HttpResponse(
        bundle, content_type="text/plain", headers={"Content-Disposition": disposition}
    )


def _build_write_response(written: WriteResult, collection: str) -> HttpResponse:
    location = f"{collection}/{written.id}"
    return build_write_response(written.text, location=location, replayed=written.replayed)


def _build_detail_response(view: PartnerView, id: str, read: Reader) -> HttpResponse:
    parse_query(view.request, allowed=set())
    if not (found := read([id], view.caller.organization_id, max_bytes=MAX_PAGE_BYTES)):
        raise build_not_found_error(id, view.caller.organization_id)
    return build_raw_json_response(found[0][1])
