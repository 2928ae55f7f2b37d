"""Read-only pages for results and recovery records."""

from django.contrib import admin
from django.db.models import F, QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django_filters import UUIDFilter

from broker.portal import display
from broker.portal.filters import ListFilterSet, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.site import MenuItem
from reconciliation.admin import formatting
from reconciliation.admin.columns import prefetch_details
from reconciliation.models import Effect, RecoveryRecord, Result

Row = Result | RecoveryRecord


def _format_subject(row: Row) -> str:
    return formatting.format_subject(row.effect)


def _render_effect_link(row: Row) -> str:
    return display.render_link(display.get_detail_url(Effect, row.effect_id), _format_subject(row))


SUBJECT_COLUMN = Column(
    "Subject",
    _format_subject,
    lambda r: display.render_with_subtitle(_format_subject(r), r.effect.action),
)
EFFECT_COLUMN = Column("Effect", "effect_id", _render_effect_link, on_page=False)
DIGEST_COLUMN = Column(
    "Digest", "digest", lambda row: display.render_code(row.digest), on_page=False
)


class ResultFilterSet(ListFilterSet):
    effect = UUIDFilter(label="Effect id")
    since, until = build_time_filters("id")


@admin.register(Result)
class ResultAdmin(ReadOnlyModelAdmin[Result]):
    title = "Results"
    intro = "Each conclusion about an effect, newest first. A later one never alters an earlier."
    empty_text = (
        "Each effect gets an original result here, and one more each time that it is verified."
    )
    menu_item = MenuItem("Ledger", "Results", "list", 40)
    columns = [
        SUBJECT_COLUMN,
        Column(
            "Outcome", "outcome", lambda result: formatting.render_outcome_badge(result.outcome)
        ),
        Column("Why", "reason", lambda result: formatting.REASON_LABELS.get(result.reason)),
        Column("Kind", "kind"),
        Column("Recorded", "recorded_at"),
        Column("Number", "number", on_page=False),
        Column("Authority", "authority", on_page=False),
        Column("Verifier", "verifier", on_page=False),
        Column("Id", "id", lambda result: display.render_code(result.id), on_page=False),
        DIGEST_COLUMN,
        EFFECT_COLUMN,
    ]
    detail_fields = [EFFECT_COLUMN, *columns[1:-1]]
    filterset_class = ResultFilterSet
    has_search_hook = True
    event_owner_field = "effect"

    def prefetch_rows(self, rows: list[Result]) -> None:
        prefetch_related_objects(rows, prefetch_details("effect__details"))

    def get_object_title(self, record: Result) -> str:
        return f"Result {record.number} for {_format_subject(record)}"


class RecoveryRecordFilterSet(ListFilterSet):
    effect = UUIDFilter(label="Effect id")


@admin.register(RecoveryRecord)
class RecoveryRecordAdmin(ReadOnlyModelAdmin[RecoveryRecord]):
    title = "Recovery records"
    intro = "Written before anything is sent, so that an effect can be verified after a crash."
    empty_text = "A record appears here for each effect that is about to be sent."
    menu_item = MenuItem("Ledger", "Recovery records", "shield", 50)
    ordering = ["-serial"]
    columns = [
        SUBJECT_COLUMN,
        Column(
            "Outcome now", "effect.outcome", lambda row: formatting.render_state_badge(row.effect)
        ),
        Column("Partner", "effect.organization_id"),
        Column("Written", "effect.submitted_at"),
        DIGEST_COLUMN,
        Column("Record", "text", lambda row: display.render_json(row.text), on_page=False),
        EFFECT_COLUMN,
    ]
    detail_fields = [EFFECT_COLUMN, *columns[1:-1]]
    filterset_class = RecoveryRecordFilterSet
    has_search_hook = True

    def get_queryset(self, request: HttpRequest) -> QuerySet[RecoveryRecord]:
        return RecoveryRecord.objects.annotate(serial=F("effect__serial"))

    def prefetch_rows(self, rows: list[RecoveryRecord]) -> None:
        prefetch_related_objects(rows, prefetch_details("effect__details"))

    def get_object_title(self, record: RecoveryRecord) -> str:
        return f"Recovery record for {_format_subject(record)}"
