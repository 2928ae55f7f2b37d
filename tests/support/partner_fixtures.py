"""Standard fixtures: a shipper and a carrier in one relationship, and an unrelated outsider."""

import pytest

from broker.core.services.partners import add_relationship
from tests.support.outcomes import ReferenceFactory
from tests.support.partner import SETUP_ACTOR, Partner


@pytest.fixture
def shipper(db):
    return Partner("shipper")


@pytest.fixture
def carrier(db):
    return Partner("carrier")


@pytest.fixture
def outsider(db):
    return Partner("outsider")


@pytest.fixture
def relationship(shipper, carrier):
    return add_relationship(
        "haulage", organization_ids=[shipper.id, carrier.id], retention="P7Y", by=SETUP_ACTOR
    )


@pytest.fixture
def reference(relationship, shipper, carrier):
    return ReferenceFactory(between=[shipper, carrier], relationship=relationship)
