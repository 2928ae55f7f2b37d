"""The holds, expired chains and URLs that the pages of holdings need, the same in each ledger."""

from broker.core.actors import Actor, Caller
from broker.core.models import PartnerRelationship
from broker.core.services.partners import add_relationship
from broker.portal.display import get_detail_url, get_page_url
from broker.retention.models import Disposal, LegalHold
from broker.retention.retention_scan import run_scan
from broker.retention.services.disposal import propose_disposal, withdraw_disposal
from broker.retention.services.holds import lift_hold, place_hold
from outcomes.models import ExecutionReference
from outcomes.services.references import create_reference
from tests.bench import billing, payloads
from tests.bench.payloads import CARRIER, HAULAGE, SHIPPER, SMALL_PARTNER, generate_key
from tests.bench.worker_tasks import calls
from tests.bench.worker_tasks.pages import DEPTH, _get_row_at_depth, _Samples

EXPIRED_RELATIONSHIP = "expired"
ROW_COUNT = 60
AUDIT_ARGUMENTS = {"actor": Actor("staff", "bench-proposer"), "reason": "A benchmark."}


def _add_rows():
    """Add a page of expired chains, and one of effects with no reference, unless they exist."""
    if PartnerRelationship.objects.filter(id=EXPIRED_RELATIONSHIP).exists():
        return
    parties = list(payloads.PARTIES)
    add_relationship(
        EXPIRED_RELATIONSHIP, organization_ids=parties, retention="P0D", by=calls.SETUP_ACTOR
    )
    body = {"partnerRelationshipId": EXPIRED_RELATIONSHIP, "participatingOrganizationIds": parties}
    for _ in range(ROW_COUNT):
        create_reference(Caller(SHIPPER, "bench"), body | {"deduplicationKey": generate_key()})
        calls.propose_effect(generate_key(billing.COMMITTED))


def set_up_pages():
    """Propose a disposal, place a hold of each kind, and return {name: URL}."""
    _add_rows()
    expired = ExecutionReference.objects.filter(relationship=EXPIRED_RELATIONSHIP)
    disposal = propose_disposal(expired.values_list("id", flat=True), **AUDIT_ARGUMENTS)
    samples = _Samples()
    targets = {
        "reference": samples.reference.id,
        "subject": samples.effect.subject_id,
        "relationship": HAULAGE,
        "organization": SHIPPER,
    }
    holds = {kind: place_hold(kind, id, **AUDIT_ARGUMENTS) for kind, id in targets.items()}
    run_scan()
    deep_cursor = _get_row_at_depth(ExecutionReference, "id", 1 - DEPTH).id
    hold_id = holds["organization"].id
    lists = {
        "what we hold by organization": ("organization-holdings", {}),
        "one organization": ("organization-scopes", {"organization": SHIPPER}),
        "its chains": ("retained-chains", {"organization": SHIPPER}),
        "those of a relationship": ("retained-chains", {"organization": SHIPPER, "scope": HAULAGE}),
        "a small partner's chains": ("retained-chains", {"organization": SMALL_PARTNER}),
        "effects with no reference": ("retained-effects", {"organization": SHIPPER}),
        "those of a partner with none": ("retained-effects", {"organization": CARRIER}),
        "a hold's chains": ("retained-chains", {"hold": hold_id}),
        "a deep page of them": ("retained-chains", {"hold": hold_id, "after": deep_cursor}),
        "a hold's effects": ("retained-effects", {"hold": hold_id}),
        "blocked, with holds": ("blocked", {}),
    }
    return {
        **{name: get_page_url(url_name, **query) for name, (url_name, query) in lists.items()},
        **{f"a hold: {kind}": get_detail_url(LegalHold, hold.id) for kind, hold in holds.items()},
        "a held disposal": get_detail_url(Disposal, disposal.id),
        "its approval form": f"{get_detail_url(Disposal, disposal.id)}do/approve/",
    }


def tear_down_pages():
    """Withdraw the disposal and lift the holds, so that they affect no later scenario."""
    for disposal in Disposal.objects.filter(finished_at=None):
        withdraw_disposal(disposal.id, **AUDIT_ARGUMENTS)
    for hold in LegalHold.objects.filter(lifted_at=None):
        lift_hold(hold.id, **AUDIT_ARGUMENTS)
