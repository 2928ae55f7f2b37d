import pytest

from outcomes.rules import minimisation

IDENTITY, ADDRESS, PRICE, GOODS = "customer-identity", "address", "price", "goods-details"

KEYS = {
    PRICE: """price unitPrice unit_price UNIT-PRICE UNITPRICE unitprice Unit.Price prices ｐｒｉｃｅ
        totalCost freight_rate currency fuelSurcharge invoiceAmount totalEur detentionCharges
        declaredValue""",
    IDENTITY: """customerName CUSTOMER_ID customername consigneeName recipient email e-mail
        contactPhone firstName last_name dateOfBirth IBAN cardNumber contactPerson""",
    ADDRESS: "address deliveryAddress addressLine1 STREET postalCode zip_code postcode houseNo zip",
    GOODS: "goodsDescription goods_details cargoContents SKUs hsCode lineItems packingList goods",
    None: """capacity velocity loadRate totalDistanceKm customsDelayMinutes ipAddressFamily
        macAddress trackingNumber palletCount eurPallets euroClass costCenter stateOfCharge feeder
        coffee privateRoad elevation customerDelayMinutes cargoWeightKg itemCount lastStopName name
        fuelAmount utilizationPercent perCent latitude city sensorId carrierName recentStops
        accuracy unzipped fuelCardNumber clientId 距離""",
}
TEXTS = {
    IDENTITY: [
        "Write to dock.4+night@example.co.uk.",
        "call +49 30 901820",
        "tel:+1 (202) 555-0143",
        "+442079460958",
        "card 4111 1111 1111 1111 12/27",
        "5500-0000-0000-0004",
        "paid by 378282246310005.",
        "４１１１１１１１１１１１１１１１",
        "IBAN DE89 3704 0044 0532 0130 00 please",
        "ref AB12 gb82west12345698765432",
    ],
    PRICE: [
        "$120",
        "a 45,50\u00a0€ toll",
        "EUR 1,200.00",
        "USD1200",
        "80 CHF",
        "about 40 euros",
        "12k USD",
        "paid 120 eur.",
    ],
    ADDRESS: [
        "left at 221B Baker Street",
        "12 main street",
        "350 5th Ave",
        "1600 Amphitheatre Pkwy",
        "10 DOWNING ST",
        "Hauptstraße 5",
        "Berliner Str. 12a, rear door",
        "Lindenweg 3",
        "8, rue de Rivoli",
        "Calle de Alcalá 42",
        "12\nElm\nRoad",
    ],
    None: [
        "gate 4",
        "40 pallets",
        "33 EUR pallets",
        "20 Euro pallets",
        "EUR 2 pallets",
        "2 Euro 6 trucks",
        "1Z999AA10123456784",
        "9400 1118 9922 3197 4284 90",
        "00340434161094042557",
        "4006381333931",
        "4111111111111112",
        "DE89370400440532013001",
        "MSCU1234567",
        "41111111-1111-1111-8111-111111111111",
        "2026-03-02T08:00:00+02:00",
        "+52.520008, +13.404954",
        "+20 minutes, +4 C",
        "10 pallets @ dock 3",
        "2 hours road closure",
        "40 km on the road",
        "a 20 minute drive",
        "4 Wheel Drive",
        "Exit 12 north road closed",
        "Stellplatz 4",
        "Umweg 12 km",
        "Via Hamburg 2 days",
        "1200 pounds",
    ],
}


def find_categories(observations):
    matches = minimisation.find_sensitive_data({"routeObservations": observations})
    return {match.category for match in matches}


@pytest.mark.parametrize("category", KEYS)
def test_keys_are_classified_by_their_words(category):
    actual = {key: find_categories({"leg": [{key: "x"}]}) for key in KEYS[category].split()}

    assert actual == {key: {category} - {None} for key in actual}


@pytest.mark.parametrize("category", TEXTS)
def test_text_is_classified_by_patterns(category):
    actual = {text: find_categories({"note": text}) for text in TEXTS[category]}

    assert actual == {text: {category} - {None} for text in actual}


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        ({"customer": {"name": "x"}}, {IDENTITY}),
        ({"Customers": [{"details": {"id": 7}}]}, {IDENTITY}),
        ({"items": [{"description": "x"}]}, {GOODS}),
        ({"customer": {"waitedMinutes": 5}}, set()),
        ({"depot": {"name": "x"}}, set()),
        ({"cargo": {"value": 12, "unit": "t", "sensor": {"name": "x"}}}, set()),
    ],
)
def test_key_is_classified_in_the_context_of_its_parent(observations, expected):
    assert find_categories(observations) == expected


@pytest.mark.parametrize(
    "unit", ["1 ", "a@", "+1", "DE11 ", "1 A ", "EUR 1.", "idno", "a" * 9 + "1"]
)
def test_scan_of_the_longest_repetitive_text_terminates(unit):
    """A pattern with catastrophic backtracking would not terminate on these inputs."""
    text = unit * (256 * 1024 // len(unit))

    assert ADDRESS not in find_categories({text: text})
