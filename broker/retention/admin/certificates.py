"""Certificate pages, and the lookup of a certificate by any id that it covers."""

from uuid import UUID

from django.contrib import admin
from django.db.models import Case, Func, IntegerField, QuerySet, TextField, Value, When
from django.db.models.lookups import LessThanOrEqual
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django_filters import UUIDFilter

from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.signing import build_current_token_expression
from broker.core import audit
from broker.core.ids import parse_id
from broker.portal import hooks
from broker.portal.display import get_detail_url, render_badge, render_code, render_with_subtitle
from broker.portal.filters import ListFilterSet, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import COMPLIANCE, READER_ROLES, get_actor, has_role
from broker.portal.site import MenuItem, portal
from broker.portal.timelines import format_actor
from broker.retention.admin import formatting, inventory, lookups
from broker.retention.certificates import find_certificate, read_certificate
from broker.retention.models import Certificate, Disposal

MAX_DISPLAYED_ROWS = 50
# Excel splits a longer CSV cell across the following rows.
MAX_CELL_BYTES = 32_000


def _format_title(certificate: Certificate) -> str:
    return f"{formatting.TARGET_TYPE_LABELS[certificate.kind]} …{str(certificate.target_id)[-8:]}"


def _format_counts(certificate: Certificate) -> str:
    return formatting.format_counts(certificate.records, len(certificate.effect_ids))


def _render_actors(certificate: Certificate) -> str:
    return render_with_subtitle(
        format_actor(certificate.proposed_by), f"and {format_actor(certificate.approved_by)}"
    )


class CertificateFilterSet(ListFilterSet):
    scope = lookups.ScopeFilter(label="Relationship or action")
    disposal = UUIDFilter(label="Disposal id")
    since, until = build_time_filters("id")
    hidden_filters = ["disposal"]


@admin.register(Certificate)
class CertificateAdmin(ReadOnlyModelAdmin[Certificate]):
    title = "Certificates"
    intro = "The signed record of each chain and effect that was disposed of, newest first."
    empty_text = "A certificate appears here when an approved disposal deletes something."
    menu_item = MenuItem("Compliance", "Certificates", "file", 60)
    change_form_template = "retention/certificate.html"
    columns = [
        Column(
            "For",
            "target_id",
            lambda row: render_with_subtitle(_format_title(row), _format_counts(row)),
        ),
        Column("Kind", lambda row: formatting.TARGET_TYPE_LABELS[row.kind], on_page=False),
        *inventory.SCOPE_AND_POLICY_COLUMNS,
        Column("Period ended", "kept_until", lambda row: formatting.render_date(row.kept_until)),
        Column("Records", "records", on_page=False),
        Column("Effects", lambda row: len(row.effect_ids), on_page=False),
        Column("Agreed by", _render_actors, in_export=False),
        Column("Proposed by", lambda row: format_actor(row.proposed_by), on_page=False),
        Column("Approved by", lambda row: format_actor(row.approved_by), on_page=False),
        Column("Disposed of", "disposed_at"),
        Column("Certificate id", "id", on_page=False),
        Column("Disposal id", "disposal_id", on_page=False),
        Column("Digest", "digest", on_page=False),
        Column("Signed certificate", "jws_for_cell", on_page=False),
    ]
    detail_fields = [
        Column(
            "For", lambda row: render_with_subtitle(render_code(row.target_id), _format_counts(row))
        ),
        *inventory.SCOPE_AND_POLICY_COLUMNS[:2],
        Column("Period ended", "kept_until"),
        Column("Proposed by", lambda row: format_actor(row.proposed_by)),
        Column("Approved by", lambda row: format_actor(row.approved_by)),
        Column("Disposed of", "disposed_at"),
        Column("Digest", lambda row: render_code(row.digest)),
    ]
    filterset_class = CertificateFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Certificate]:
        size = Func("jws", function="octet_length", output_field=IntegerField())
        return Certificate.objects.defer("jws").annotate(
            jws_for_cell=Case(
                When(
                    LessThanOrEqual(size, MAX_CELL_BYTES),
                    then=build_current_token_expression("jws"),
                ),
                default=Value("Too long for a cell: download it from its page."),
                output_field=TextField(),
            )
        )

    def get_object_title(self, record: Certificate) -> str:
        return f"Certificate: {_format_title(record)}"

    def get_object_context(self, request: HttpRequest, record: Certificate) -> dict[str, object]:
        try:
            payload = read_certificate(record)
        except InvalidSignatureError:
            payload = {}
        is_valid = payload.get("id") == str(record.id)
        kinds = [("Record", "records"), ("Effect", "effects")] if is_valid else []
        entries = [{"kind": kind, **entry} for kind, key in kinds for entry in payload[key]]
        return {
            "is_valid": is_valid,
            "entries": entries[:MAX_DISPLAYED_ROWS],
            "omitted_count": max(len(entries) - MAX_DISPLAYED_ROWS, 0),
            "disposal_url": has_role(request, COMPLIANCE)
            and get_detail_url(Disposal, record.disposal_id),
        }


@portal.register_page(
    "compliance/certificates/<uuid:id>.jws", name="certificate-file", roles=COMPLIANCE
)
def download_certificate(request: HttpRequest, id: UUID) -> HttpResponse:
    tokens = Certificate.objects.values_list(build_current_token_expression("jws"), flat=True)
    token = get_object_or_404(tokens, id=id)
    audit.record_entry(get_actor(request), "certificate.exported", "certificate", id)
    return HttpResponse(
        token,
        content_type="application/jose",
        headers={"Content-Disposition": f'attachment; filename="certificate-{id}.jws"'},
    )


@hooks.missing_object_redirects.register(roles=READER_ROLES)
def get_certificate_url(_: HttpRequest, text: str) -> str | None:
    target_id = parse_id(text)
    certificate = find_certificate(target_id) if target_id else None
    return get_detail_url(Certificate, certificate.id) if certificate else None


@hooks.search_results.register(roles=READER_ROLES, order=40)
def search_disposed_ids(request: HttpRequest, text: str) -> hooks.SearchResult | None:
    url = get_certificate_url(request, text)
    badge = render_badge("Disposed of")
    return hooks.SearchResult("Certificate", text, url, badge) if url else None
