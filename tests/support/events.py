"""Events with no ledger record behind them, for tests of the feed and of webhooks."""

from broker.core import db, events
from broker.core.ids import generate_id
from broker.core.models import Audience

RECORDED = "pcx.execution-outcome.recorded.v1"


def build_event(*partners, type=RECORDED, owner_id=None, **data):
    audience = Audience.from_organization_ids(partner.id for partner in partners)
    Audience.objects.bulk_create([audience], ignore_conflicts=True)
    owner_id = owner_id or generate_id()
    return events.build_event(
        type,
        subject=owner_id,
        owner_id=owner_id,
        audience_id=str(audience.id),
        at=db.get_database_time(),
        data=data,
    )


def emit_events(*partners, count=1, **options):
    """Commit events for these partners, with `n` counting from 0 in their data."""
    events.emit_events(*(build_event(*partners, n=n, **options) for n in range(count)))


def read_feed(partner, after=None, **query):
    """Return every event past the cursor `after`, and the next cursor."""
    items = []
    while True:
        page = partner.get("/events", **query, **({"after": after} if after else {}))
        page = page.raise_for_status().json()
        items, after = items + page["items"], page["next"]
        if not page["items"]:
            return items, after
