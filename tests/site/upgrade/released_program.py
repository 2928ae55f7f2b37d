"""A program on the released code, with that commit's own test helpers. Not imported by any test.

It runs every operation, so that its caches are filled and its statements prepared, prints the
results, and starts an attempt. After a line on standard input, it does the same again.
"""

import io
import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import django

django.setup()

from broker.core.webhooks import progress  # noqa: E402
from django.conf import settings  # noqa: E402
from django.core.management import call_command  # noqa: E402
from outcomes.operations.references import create_reference  # noqa: E402

from broker.core import audit, db  # noqa: E402
from reconciliation import effects  # noqa: E402
from tests.support.partner import SET_UP, Partner  # noqa: E402
from tests.support.staff import Staff  # noqa: E402

settings.ALLOWED_HOSTS.append("testserver")
partner, staff = Partner("shipper"), Staff("upgrade-tester", "support", "compliance")
numbers = itertools.count(1)


def propose_cancel(subscription):
    return effects.propose(
        partner.caller,
        action="cancel-subscription",
        input={"subscriptionId": subscription},
        deduplication_key=f"upgrade-{subscription}",
    )


def build_reference():
    return {
        "partnerRelationshipId": relationship_id,
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": f"upgrade-{next(numbers)}",
    }


relationship_id = partner.list("/partner-relationships")[0]["id"]
settled_id = propose_cancel("settled").id
REQUESTS = {
    "outcomes": lambda: partner.get("/execution-outcomes", limit=1),
    "effect": lambda: partner.get(f"/effects/{settled_id}"),
    "feed": lambda: partner.get("/events", after="start", limit=1),
    "token": lambda: partner.http.post(
        "/oauth/token",
        data={"grant_type": "client_credentials"},
        auth=(str(partner.client), partner.secret),
    ),
    "portal": lambda: staff.get("/admin/reconciliation/effect/"),
    "export": lambda: staff.get("/admin/reconciliation/effect/export.csv"),
}
CALLS = {
    "propose": lambda: propose_cancel(f"new-{next(numbers)}"),
    "replay": lambda: propose_cancel("settled"),
    "recover": lambda: effects.recover(settled_id, by=partner.caller, reason="Checking."),
    "authenticated write": lambda: create_reference(partner.caller, build_reference()),
    "audited operation": lambda: audit.record(SET_UP, "list.exported", "list", "effects"),
    "webhooks": progress.claim_due,
    "job queue": lambda: db.query("SELECT procrastinate_fetch_job_v2(NULL, NULL)"),
    "start": lambda: call_command("resume", stdout=io.StringIO()),
}


def get_error(call):
    try:
        call()
    except Exception as error:
        return str(error)
    finally:
        db.release()
    return None


def print_results():
    statuses = {name: send().status_code for name, send in REQUESTS.items()}
    errors = {name: get_error(call) for name, call in CALLS.items()}
    print(json.dumps({"statuses": statuses, "errors": errors}), flush=True)


print_results()
with ThreadPoolExecutor() as executor:
    attempt = executor.submit(get_error, lambda: propose_cancel("in-flight"))
    sys.stdin.readline()
    print_results()
    print(json.dumps(attempt.result()), flush=True)
