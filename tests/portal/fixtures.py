"""Sample records of every kind, and the URLs of the pages that show them."""

from datetime import timedelta
from types import SimpleNamespace

from django.utils import timezone

from broker.core.models import Organization
from broker.core.services.partners import add_client, rename_organization
from broker.portal.discovery import load_admin_modules
from broker.portal.display import get_detail_url, get_page_url
from broker.portal.site import portal
from broker.search.services import index_all_rows
from outcomes.services.redactions import request_redaction
from outcomes.services.references import add_note
from reconciliation.admin.formatting import get_subject_url
from reconciliation.recovery.durable import recover
from reconciliation.services import controls, follow_ups
from reconciliation.support import bulk_verification
from reconciliation.support import services as desk
from tests.support.approvals import create_pending_proposal
from tests.support.effects import ADMINISTRATOR, CANCEL, SUPPORT_1, SUPPORT_2, EffectFactory
from tests.support.outcomes import ACTUAL_TIME_RANGE, OutcomeFactory, ReferenceFactory
from tests.support.staff import StaffClient

load_admin_modules()

QUEUES = [
    "unknown",
    "follow-up",
    "assigned",
    "releases",
    "contradictions",
    "disputed",
    "conflicting",
    "overruled",
]
QUEUES += ["approvals"]
FORMS = ["add-organization", "add-client", "add-relationship", "add-staff", "grant-authority"]


def create_disputed_chain(text=""):
    """Return the head of a chain: completed, concurrently cancelled, then disputed."""
    reference = ReferenceFactory(
        key=f"load-7{text}", external_refs=[{"namespace": "tms", "id": f"SHIP-2044{text}"}]
    )
    OutcomeFactory(reference=reference, status="planned", plannedTimeRange=ACTUAL_TIME_RANGE)
    version = reference.version
    completed = OutcomeFactory(
        reference=reference,
        status="completed",
        by="carrier",
        deduplicationKey=f"delivered{text}",
        participantConfirmations=[
            {"organizationId": "carrier", "status": "confirmed"},
            {"organizationId": "shipper", "status": "confirmed"},
        ],
        externalExecutionRefs=[{"namespace": "pod", "id": f"POD-88{text}"}],
        operationalDeviations=[{"code": f"late{text}", "description": f"Queue at gate 4{text}"}],
        routeObservations={f"totalDistanceKm{text}": 412, "via": f"A7{text}"},
    )
    OutcomeFactory(reference=reference, status="cancelled", version=version)
    return OutcomeFactory(
        corrects=completed,
        status="disputed",
        correctionReason=f"The gate log shows a later arrival.{text}",
        correctionReasonCode=f"dispute-raised{text}",
        actualTimeRange=ACTUAL_TIME_RANGE | {"end": "2026-03-02T19:10:00Z"},
        extensions={"adapter.tms": {f"gate{text}": f"north{text}"}},
    )


def create_portal_fixtures(billing, text=""):
    """Create the sample records. `text` is appended to every externally supplied string."""
    staff = StaffClient("support-2", "support")
    head = create_disputed_chain(text)
    annotated_reference = create_disputed_chain(f"-b{text}").reference
    overruled = OutcomeFactory(reference__key=f"load-8{text}", status="disputed", by="shipper")
    OutcomeFactory(corrects=overruled, status="completed", by="carrier")
    request_redaction(head.id, ["/correctionReason"], actor=SUPPORT_2, reason=f"A name.{text}")
    add_note(annotated_reference.id, f"Rang both.{text}", seen_sequence=4, by=SUPPORT_2)

    def create_effect(name, **options):
        keys = {"subscription": f"{name}{text}", "deduplication_key": f"cancel-{name}{text}"}
        return EffectFactory(**keys, on_behalf_of=f"agent-12{text}", **options)

    unknown = create_effect("sub-381", age=timedelta(hours=5), reference=head.reference)
    effects = {
        "unknown": unknown,
        "blocked": EffectFactory(blocked_by=unknown),
        "committed": create_effect("sub-1", age=timedelta(days=3), reference=head.reference),
        "disproved": create_effect("sub-2", outcome="DISPROVED", age=timedelta(days=1)),
        "contradicted": create_effect(
            "sub-3", outcome="DISPROVED", contradicted=True, decided=True
        ),
        "unreachable": create_effect(
            "sub-4", outcome="NOT_DISPATCHED", reason="provider-unreachable"
        ),
        "requested": create_effect("sub-5", reason="process-lost", age=timedelta(days=6)),
        "released": create_effect("sub-6", released=True, age=timedelta(days=9)),
        "erased": create_effect("sub-7", outcome="COMMITTED", erased=True),
        "undeclared": create_effect("sub-8", outcome="NOT_DISPATCHED", action="refund"),
    }
    effects["pending"] = create_pending_proposal(billing, f"sub-9{text}", on_behalf_of=f"a{text}")
    billing.cancelled.add(f"sub-1{text}")
    recover(effects["committed"].id, by=SUPPORT_2, reason=f"The customer rang.{text}")
    desk.add_note(unknown.id, f"Billing says that the outage ends at noon.{text}", actor=SUPPORT_2)
    desk.assign_effect(unknown.id, staff.user, actor=SUPPORT_2)
    follow_ups.request_release(unknown.id, actor=SUPPORT_1, reason=f"Gone.{text}")
    follow_ups.decline_release(unknown.id, actor=SUPPORT_2, reason=f"https://a.example/{text}")
    follow_ups.request_release(effects["requested"].id, actor=SUPPORT_2, reason=f"Closed.{text}")
    bulk_verification.stop_run(
        bulk_verification.start_run([unknown.id], actor=SUPPORT_2, reason="Outage over."),
        actor=SUPPORT_2,
    )
    controls.pause_actions([CANCEL], actor=ADMINISTRATOR, reason=f"Billing is migrating.{text}")
    until = timezone.now() + timedelta(days=7)
    controls.grant_standing_authority(
        CANCEL, expires_at=until, actor=ADMINISTRATOR, reason=f"Nights{text}"
    )
    shipper = Organization.objects.get(id="shipper")
    rename_organization(shipper, f"Shipper{text}", by=ADMINISTRATOR)
    add_client(shipper, by=ADMINISTRATOR)
    index_all_rows()
    return SimpleNamespace(head=head, reference=head.reference, **effects)


def get_object_url(record):
    return get_detail_url(type(record), record.pk)


def list_page_urls(fixtures):
    """Return a URL for each kind of page, by name, for the records in `fixtures`."""
    pages = {"home": "/admin/", "actions": "/admin/actions/", "account": "/admin/account/"}
    pages["alerts"] = "/admin/alerts/"
    pages |= {queue: f"/admin/queues/{queue}/" for queue in QUEUES}
    pages |= {form: f"/admin/do/{form}/" for form in [*FORMS, "pause"]}
    for model, model_admin in portal.get_model_admins().items():
        name = model._meta.model_name
        pages[f"{name}-list"] = f"/admin/{model._meta.app_label}/{name}/"
        if record := model_admin.get_queryset(None).order_by(*model_admin.ordering).first():
            pages[name] = get_object_url(record)
    pages |= {f"fixture-{name}": get_object_url(record) for name, record in vars(fixtures).items()}
    return pages | {
        "approve-release": f"{get_object_url(fixtures.requested)}do/approve-release/",
        "assign": f"{get_object_url(fixtures.unknown)}do/assign/",
        "evidence": f"/admin/evidence/{fixtures.unknown.evidence.exclude(read=None).get().id}/",
        "search": get_page_url("search", q="sub-"),
        "subject": get_subject_url(fixtures.unknown),
        "subject-pending": get_subject_url(fixtures.pending),
        "subject-erased": get_subject_url(fixtures.erased),
        "request-redaction": f"{get_object_url(fixtures.head)}do/request-redaction/",
        "effect-report": f"/admin/evidence/effects/{fixtures.committed.id}/",
        "chain-history": f"/admin/history/chain/{fixtures.reference.id}/",
        "record-history": f"/admin/history/record/{fixtures.head.id}/",
        "effect-history": f"/admin/history/effect/{fixtures.unknown.id}/",
        "reports": "/admin/reports/",
        "report-effects": "/admin/reports/rows/effects/?figure=became_unknown",
        "report-disputes": "/admin/reports/rows/disputes/?figure=closed",
        "setup": "/admin/setup/",
        "offboard": "/admin/core/organization/shipper/do/offboard/",
        "search-empty": "/admin/search/?q=nothing",
    }
