"""Rows that make every compliance page non-empty."""

from datetime import timedelta
from types import SimpleNamespace

from django.utils import timezone

from broker.core.services.partners import add_relationship
from broker.retention.models import Certificate
from broker.retention.retention_scan import run_scan
from broker.retention.services.disposal import propose_disposal
from broker.retention.services.erasure import request_erasure
from broker.retention.services.policies import add_policy
from tests.portal.fixtures import get_object_url
from tests.support.effects import ADMINISTRATOR, EffectFactory
from tests.support.outcomes import OutcomeFactory
from tests.support.retention import (
    COMPLIANCE_2,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
)

LIST_URLS = {
    "holdings": "/admin/compliance/holdings/",
    "months": "/admin/compliance/holdings/months/",
    "organizations": "/admin/compliance/holdings/organizations/",
    "organization-scopes": "/admin/compliance/holdings/organizations/details/",
    "due": "/admin/compliance/due/",
    "blocked": "/admin/compliance/blocked/",
    "holds": "/admin/retention/legalhold/",
    "disposals": "/admin/retention/disposal/",
    "items": "/admin/retention/disposalitem/",
    "certificates": "/admin/retention/certificate/",
    "erasures": "/admin/retention/erasure/",
    "policies": "/admin/core/retentionpolicy/",
}
FORM_URLS = {name: f"/admin/do/{name}/" for name in ("place-hold", "request-erasure", "add-policy")}


def create_retention_fixtures(relationship, text=""):
    """Create the rows, appending `text` to every value that a partner or staff member supplies."""

    def create_chain(name, status="completed", **options):
        refs = [{"namespace": "tms", "id": f"{name}{text}"}]
        return create_expired_chain(relationship, status, external_refs=refs, **options)

    def create_effect(name, **options):
        defaults = {"outcome": "COMMITTED", "age": timedelta(days=400), "retention": "P1Y"}
        return EffectFactory(subscription=f"{name}{text}", **defaults | options)

    policy = add_policy("parcel-records", "P18M", actor=ADMINISTRATOR)
    parcels = add_relationship(
        "parcels", organization_ids=["shipper", "carrier"], retention=policy.ref, by=ADMINISTRATOR
    )
    for days in (20, 25, 90, 200, 210, 400):
        create_expired_chain(parcels, at=timezone.now() - timedelta(days=days))
    create_chain("SHIP-9", at=timezone.now() - timedelta(days=1200))
    OutcomeFactory()
    due, held = create_chain("SHIP-1"), create_chain("SHIP-2", "disputed")
    disposed = create_chain("SHIP-3")
    create_chain("SHIP-4", "inProgress")
    create_effect("sub-1", reference=disposed)
    create_effect("sub-2", outcome="UNKNOWN")
    erase_subject(create_effect("sub-3"))
    standalone = create_effect("sub-4")
    proposed = [create_chain("SHIP-5", "planned"), create_effect("sub-5")]
    create_hold(
        "subject", create_effect("sub-6").subject_id, f"A complaint to the regulator.{text}"
    )
    arguments = {"actor": COMPLIANCE_2, "reason": f"Yearly review.{text}"}
    fixtures = SimpleNamespace(
        reference=due,
        held=held,
        effect=standalone,
        policy=policy,
        hold=create_hold("reference", held.id, f"Claim 2044, in court.{text}"),
        finished=dispose_of_targets(disposed),
        certificate=Certificate.objects.get(),
        proposal=propose_disposal([target.id for target in proposed], **arguments),
        erasure=request_erasure(
            standalone.id, actor=COMPLIANCE_2, reason=f"The customer asked.{text}"
        ),
    )
    run_scan()
    return fixtures


def list_page_urls(fixtures):
    records = {name: get_object_url(record) for name, record in vars(fixtures).items()}
    retained = {
        name: f"/admin/compliance/holdings/{name}/?organization=shipper"
        for name in ("chains", "effects")
    }
    return LIST_URLS | FORM_URLS | records | retained | {"home": "/admin/"}
