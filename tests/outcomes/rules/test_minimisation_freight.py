"""The filter on freight terms, other languages, and scripts that use no spaces."""

import hashlib

import pytest

from broker.core.problems import Problem
from outcomes.rules import minimisation
from outcomes.rules.minimisation.categories import ADDRESS, GOODS, IDENTITY, PRICE
from tests.support.minimisation import count_refusals, load_payloads

TEXTS = {
    None: [
        "33 EUR plts",
        "24 OK, 2 NOK",
        "Stau auf der Bundesstraße 27",
        "pod_scan@2x.png",
        "ETA +1 2026-03-04 10:00",
        "gross 1,200.50 KGS",
        "flight IB 6250 MAD 14:30",
        "TRY 2 failed, try 3 worked",
        "FTL or TL 53 trailer",
        "tracking 4111111111111111",
        "called about order 2025550143",
        "called at 10:15, 10:40 and 11:05",
        "PRO 312-555-0188",
        "Tel. Avis am 04.03.2026 erfolgt",
        "Euro 6d tractor",
        "40 ft HC, 2 TEU",
        "UN 1263 class 3 PG II",
        "moved 2 Trailers close to gate",
        "Ausfahrt 12, 20000 Liter geladen",
        "ritardo di 2 ore, uscita via Bologna 3 km",
        "国道318号线封闭",
        "weight +1 250 kg",
        "lot 2026-0311-4418, batch 0041 22",
    ],
    IDENTITY: [
        "卡号4111111111111111已扣款",
        "expires 2026 4111 1111 1111 1111",
        "+1 202‑555‑0143",
        "+44 7700 900123",
        "+٩٧١ ٥٠ ١٢٣ ٤٥٦٧",
        "call +49 30 901820 2 times",
        "on 2026-03-04 call 202 555 0143",
        "Handy 0151/23456789",
        "chiamare il 347 123 4567",
        "โทร0812345678",
        "请发a.b@example.com确认",
        "write to dock [at] example.com",
        "mail dock@example.logistics.",
        "SSN 078-05-1120",
        "账号DE89370400440532013000已核",
    ],
    PRICE: [
        "运费USD 120已付",
        "250 zł",
        "THB 1200",
        "1 200 Kč",
        "450 NOK",
        "toll MAD 85.00",
        "ค่าส่ง500บาท",
        "2 pallets damaged, fee 40 EUR",
        "Rs. 4,500",
        "₫250000",
        "45 000 Ft",
        "120-150 USD",
        "Maut:45 EUR",
        "EUR120",
        "freight cost: 1,250",
        "运费1200",
    ],
    ADDRESS: [
        "Mainzer Landstraße 50",
        "Karl-Marx-Allee 90",
        "Neue Straße 4",
        "consegnato in via Garibaldi 12",
        "Via dei Mille 3",
        "P.O. Box 41",
        "Storgatan 14",
        "ул. Ленина, д. 5",
        "南京西路1266号",
        "千代田区丸の内1-9-1",
        "at 88 N. Canal St.",
        "Unit 4, Brookside Industrial Estate, Leeds LS12 6AB",
    ],
}
OBJECTS = {
    None: [
        {"houseAirWayBillNumber": "H-1", "lastMileCarrierName": "Acme"},
        {"postCarriageModeCode": "3", "customerReferenceNumber": "PO-1"},
        {"addressVerified": True, "price": None, "email": "", "phone": "n/a"},
        {"addressType": "residential", "addressId": "A-17", "vatNumber": "DE123456789"},
        {"address": {"city": "Leeds", "country": "GB", "validated": True}},
        {"signedAt": "2026-03-04T10:00:00Z", "receivedBy": "dock 4", "driver": "D-118"},
        {"customerCount": 4, "numberOfCustomers": 4, "priceListVersion": "7"},
        {"palletsEur": 12, "sampleRate": 10, "stateOfCharge": 81, "tauxDeCharge": 0.8},
        {"trackingNumber": 4111111111111111, "orderId": "4111111111111111"},
        {"fields": [{"name": "trailerType", "value": "reefer"}]},
        {"role": "carrier", "name": "Acme"},
        {"detentionTotalMinutes": 40, "freightClass": "70", "customsStatus": "held"},
        {"surchargeApplied": "fuel", "emailSubject": "Delay notice", "phoneBattery": 40},
        {"charges": {"count": 2}, "contactMethod": "Phone", "receiver": {"satellites": 9}},
        {"windDirection": "NW", "streetLevel": "ramp", "zipFileName": "a"},
    ],
    IDENTITY: [
        {"signedBy": "A. Sample"},
        {"fields": [{"name": "customerName", "value": "A. Sample"}]},
        {"fields": [{"Value": "A. Sample", "Key": "Consignee"}]},
        {"parties": [{"role": "consignee", "name": "Acme"}]},
        {"field7": 4111111111111111},
        {"field7": [4111111111111111]},
        {"phones": [2025550143]},
        {"dateOfBirth": "1990-01-31"},
        {"nome_del_destinatario": "Acme"},
        {"Empfängername": "Acme"},
        {"收件人姓名": "某某"},
        {"nameOfReceiver": "A. Sample"},
    ],
    PRICE: [
        {"codAmount": 12},
        {"costPerDay": 12},
        {"price": {"net": {"value": 12}}},
        {"charges": [{"type": "fuel", "amount": 12}]},
        {"Lagergebühr": 12},
        {"totalThb": 1200},
        {"rate": {"amount": 1200, "unit": "USD"}},
    ],
    ADDRESS: [
        {"pickup": {"line_1": "The Old Mill"}},
        {"Abholadresse": "Alte Mühle"},
        {"indirizzoConsegna": "Cascina Nuova"},
    ],
    GOODS: [{"descrizioneMerce": "vino"}, {"cargo": {"contents": "wine"}}],
}


def find_categories(observations):
    matches = minimisation.find_sensitive_data({"routeObservations": observations})
    return {match.category for match in matches}


def list_refused_pointers(observations, *allowed_keys):
    matches = minimisation.find_sensitive_data({"routeObservations": observations})
    try:
        minimisation.reject_undisclosed(matches, (), allowed_keys)
    except Problem as problem:
        return [error.pointer.removeprefix("/routeObservations") for error in problem.errors]
    return []


@pytest.mark.parametrize("category", TEXTS)
def test_text_is_classified(category):
    actual = {text: find_categories({"note": text}) for text in TEXTS[category]}

    assert actual == {text: {category} - {None} for text in actual}


@pytest.mark.parametrize("category", OBJECTS)
def test_keys_are_classified_by_adjacent_words_and_value_type(category):
    actual = {str(value): find_categories(value) for value in OBJECTS[category]}

    assert actual == {text: {category} - {None} for text in actual}


def test_party_object_is_refused_at_each_sensitive_member():
    ship_to = {"name": "Acme", "line1": "The Old Mill", "country": "GB"}

    assert list_refused_pointers({"shipTo": ship_to}) == ["/shipTo/name", "/shipTo/line1"]


@pytest.mark.parametrize(
    ("allowed_key", "observations", "expected"),
    [
        ("codAmount", {"a": [{"COD_AMOUNT": "EUR 12"}], "price": 1}, ["/price"]),
        ("codAmount", {"codAmount": "dock@example.com"}, ["/codAmount"]),
        ("codAmount", {"fields": [{"name": "codAmount", "value": 12}]}, []),
        ("shipTo", {"shipTo": {"name": "Acme", "line1": "Mill", "fee": 1}}, ["/shipTo/fee"]),
        ("remark", {"remark": "dock@example.com, $5"}, []),
        ("routeObservations", {"price": 1}, ["/price"]),
        ("fee", {"legs": [{"fee": 1}] * 2000, "price": 1}, ["/price"]),
    ],
)
def test_allowed_key_permits_only_its_own_data(allowed_key, observations, expected):
    assert list_refused_pointers(observations, allowed_key) == expected


def test_labelled_payloads_are_split_by_the_hash_of_their_id():
    for parity, half in enumerate(("tuning", "held_out")):
        digests = [hashlib.sha256(item["id"].encode()).digest() for item in load_payloads(half)]
        assert {digest[0] % 2 for digest in digests} == {parity}


def test_tuning_half_meets_the_targets():
    counts = count_refusals(minimisation.find_sensitive_data, "tuning")

    assert counts["harmless"].rate < 0.02
    assert counts["marked"].rate > 0.9


@pytest.mark.parametrize("unit", ["tel 1234567 ", "weg 1 km ", "1 Rua A ", "区1", "1 NOK ", "a.@a"])
def test_scan_of_repeated_near_matches_terminates(unit):
    """A search that restarted at each near match would not terminate on this input."""
    assert not find_categories({"note": unit * (64 * 1024 // len(unit))}) - {IDENTITY}
