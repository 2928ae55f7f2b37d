"""docs/recipes/s3.md, run against moto, which checks signatures and policies."""

import json
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from defusedxml import ElementTree

from tests.reconciliation.recipes.lossy_proxy import LossyProxy
from tests.reconciliation.recipes.manual import read_code_blocks
from tests.reconciliation.recipes.scenarios import (
    COMMITTED,
    DISPROVED,
    INCONCLUSIVE,
    MARKUP,
    MARKUP_LINE,
    REFUSED,
    FaultScenarios,
    Recipe,
    list_error_details,
)
from tests.reconciliation.recipes.servers import REGION
from tests.support.effects import get_state

PAGE, BUCKET = "recipes/s3.md", "acme-reports"
ALLOW_ALL = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}],
}


def create_key(iam, user, policy):
    iam.create_user(UserName=user)
    iam.put_user_policy(UserName=user, PolicyName=user, PolicyDocument=policy)
    key = iam.create_access_key(UserName=user)["AccessKey"]
    return key["AccessKeyId"], key["SecretAccessKey"]


@pytest.fixture(scope="module")
def account(moto):
    """The keys of the page's two policies, and an unrestricted client `s3`."""
    iam = moto.create_client("iam")
    write_policy, read_policy = filter(None, read_code_blocks(PAGE, "json").splitlines())
    account = SimpleNamespace(
        writer=create_key(iam, "writer", write_policy),
        reader=create_key(iam, "reader", read_policy),
        s3=moto.create_client("s3", *create_key(iam, "owner", json.dumps(ALLOW_ALL))),
    )
    moto.require_signatures()
    return account


def delete_bucket(s3):
    for item in s3.list_objects_v2(Bucket=BUCKET).get("Contents", []):
        s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": item["Key"]}]})
    s3.delete_bucket(Bucket=BUCKET)


@pytest.fixture
def s3(account):
    account.s3.create_bucket(Bucket=BUCKET)
    yield account.s3
    if account.s3.list_buckets()["Buckets"]:
        delete_bucket(account.s3)


@pytest.fixture
def proxy(moto, loopback):
    return LossyProxy(moto.http, loopback)


@pytest.fixture
def install(load_page, proxy, account):
    return load_page(
        PAGE,
        S3_BUCKET_URL=f"{proxy.server.url}/{BUCKET}",
        S3_REGION=REGION,
        S3_KEY_ID=account.writer[0],
        S3_SECRET=account.writer[1],
        S3_READ_KEY_ID=account.reader[0],
        S3_READ_SECRET=account.reader[1],
    )


class TestStoreReport(FaultScenarios):
    @pytest.fixture
    def recipe(self, moto, s3):
        earlier_count, input = moto.count_puts(), {"name": "q1", "title": "Q1", "text": "Flat."}
        return Recipe("store-report", input, lambda: moto.count_puts() - earlier_count)

    def test_markup_stays_text(self, recipe, install, acme, proxy, s3):
        install()
        input = {"name": MARKUP_LINE, "title": MARKUP, "text": MARKUP}

        assert get_state(acme.propose("store-report", input)) == COMMITTED

        stored = s3.get_object(Bucket=BUCKET, Key=MARKUP_LINE)
        report = ElementTree.fromstring(stored["Body"].read())
        assert (report.attrib, report.text, len(report)) == ({"title": MARKUP}, MARKUP, 0)
        assert unquote(stored["Metadata"]["title"]) == MARKUP
        assert "x-injected" not in proxy.writes[0].headers

        assert acme.propose("store-report", input | {"name": MARKUP})["reason"] == "invalid-input"
        repeat = acme.propose("store-report", input | {"text": "Revised."})
        assert list_error_details(repeat) == [f"Report {MARKUP_LINE} already exists."]

    def test_similar_keys_do_not_refuse_a_name(self, recipe, install, acme, s3):
        install()
        for name in ("q1-draft", "q10", "Q1", "q1"):
            effect = acme.propose("store-report", recipe.input | {"name": name})
            assert get_state(effect) == COMMITTED

    def test_wrong_secret_is_disproved(self, recipe, install, acme, proxy, s3, monkeypatch):
        monkeypatch.setenv("S3_SECRET", "wrong")
        install()

        assert get_state(acme.propose("store-report", recipe.input)) == DISPROVED
        assert recipe.count_writes() == 1
        assert "SignatureDoesNotMatch" in proxy.forward(proxy.writes[0]).text

    @pytest.mark.parametrize(
        ("tags", "expected"), [("effectId=another", DISPROVED), ("team=finance", INCONCLUSIVE)]
    )
    def test_racing_object_is_not_overwritten_or_claimed(
        self, recipe, install, acme, proxy, s3, tags, expected
    ):
        install()
        proxy.before_write = lambda: s3.put_object(
            Bucket=BUCKET, Key="q1", Body=b"theirs", Tagging=tags
        )

        assert get_state(acme.propose("store-report", recipe.input)) == expected
        assert s3.get_object(Bucket=BUCKET, Key="q1")["Body"].read() == b"theirs"

    def test_missing_bucket_proves_nothing(self, recipe, install, acme, proxy, s3):
        install()
        proxy.before_write = lambda: delete_bucket(s3)

        assert get_state(acme.propose("store-report", recipe.input)) == INCONCLUSIVE
        assert get_state(acme.propose("store-report", recipe.input | {"name": "q2"})) == REFUSED
