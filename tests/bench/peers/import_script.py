"""A partner's plain script: sends a clean CSV file in batches of 1,000, one after another."""

import argparse
import csv
import os
from itertools import batched
from pathlib import Path

import httpx


def send_batch(http, path, items):
    results = http.post(path, json={"items": items}).raise_for_status().json()["items"]
    if problems := [result["problem"] for result in results if "problem" in result]:
        raise ValueError(problems[0])
    return results


def import_batch(http, rows, member_ids, options):
    relationship = {"partnerRelationshipId": options.relationship}
    confirmation = {"organizationId": options.organization, "status": "confirmed"}
    reports = [
        {
            "status": row["status"],
            "actualTimeRange": {"start": row["actualStart"], "end": row["actualEnd"]},
            "participantConfirmations": [confirmation],
            "deduplicationKey": "import",
        }
        for row in rows
    ]
    if not options.skip_dry_run:
        trials = [report | relationship for report in reports]
        send_batch(http, "/execution-outcomes/batch?dryRun=true", trials)
    exchange = relationship | {"participatingOrganizationIds": member_ids}
    exchanges = [
        exchange | {"exchangeId": row["exchangeId"], "deduplicationKey": row["exchangeId"]}
        for row in rows
    ]
    results = send_batch(http, "/execution-references/batch", exchanges)
    submissions = [
        report | {"executionReferenceId": result["reference"]["id"], "resourceVersion": 1}
        for report, result in zip(reports, results, strict=True)
    ]
    send_batch(http, "/execution-outcomes/batch", submissions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("relationship")
    parser.add_argument("organization")
    parser.add_argument("file", type=Path)
    parser.add_argument("--skip-dry-run", action="store_true")
    options = parser.parse_intermixed_args()
    http = httpx.Client(base_url=os.environ["BROKER_URL"], timeout=60, trust_env=False)
    credentials = os.environ["CLIENT_ID"], os.environ["CLIENT_SECRET"]
    token = http.post("/oauth/token", data={"grant_type": "client_credentials"}, auth=credentials)
    http.headers["Authorization"] = f"Bearer {token.json()['access_token']}"
    relationships = http.get("/partner-relationships").json()["items"]
    [relationship] = [each for each in relationships if each["id"] == options.relationship]
    with options.file.open(newline="") as file:
        for rows in batched(csv.DictReader(file), 1000, strict=False):
            import_batch(http, rows, relationship["organizationIds"], options)


if __name__ == "__main__":
    main()
