"""Rules against the CEL specification, and against its reference runtime."""

import math
import random
from collections import defaultdict
from datetime import datetime, timedelta

import pytest
from cel_expr_python import cel

from reconciliation.rules.cel.compiler import Options
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.evidence import PRESENCE_RULE_OPTIONS, RULE_OPTIONS
from reconciliation.rules.exact_json import parse_json
from reconciliation.specs.expressions import Expression

FAILS = "fails"
BODY = {
    "n": None,
    "t": True,
    "i": 7,
    "m": -7,
    "d": 2.5,
    "s": "Zürich",
    "e": "",
    "digits": "12",
    "l": [1, 2, 3],
    "mixed": [None, {"a": 1}, "x"],
    "o": {"a": 1, "b": "x"},
    "at": "2026-03-01T23:30:00.5-05:00",
    "span": "1h30m",
}
ATOMS = [
    *(f"body.{name}" for name in [*BODY, "missing"]),
    *("0", "2", "-3", "9223372036854775807", "2u", "0.0", "1.5", "true", "false", "null"),
    *("'a'", "'ü'", "'12'", "b'a'", "[]", "{}", "timestamp(body.at)", "duration(body.span)"),
]
FORMS = [
    *(f"({{}} {op} {{}})" for op in ("==", "!=", "<", "<=", ">", ">=", "in", "&&", "||", *"+-*/%")),
    *(f"{name}({{}})" for name in ("size", "uint", "double", "bool", "bytes", "!", "-")),
    # The reference runtime also has int(bool), which the specification does not.
    "int([{}].filter(x, type(x) != bool)[0])",
    *(f"({{}}).{name}({{}})" for name in ("contains", "startsWith", "endsWith")),
    *(f"({{}}).{name}(x, x == {{}})" for name in ("all", "exists", "exists_one")),
    *("({} ? {} : {})", "({})[{}]", "[{}, {}]", "has(({}).a)", "({}).a", "(type({}) == type({}))"),
    *("size(({}).filter(x, x > {}))", "body.l.map(x, x > 1, x + {})", "({}).exists(x, x.a == 1)"),
    *(f"({{}}).get{name}()" for name in ("Hours", "Minutes", "DayOfWeek", "DayOfYear", "Month")),
]


def evaluate_source(source, body=BODY, options=RULE_OPTIONS):
    try:
        return Expression(source, options).evaluate({"body": body})
    except ValueError, EvaluationError:
        return FAILS


def generate_expression(rng, sources_by_type):
    """Combine earlier expressions, mostly of one type, since most operators fail on two."""
    groups = list(sources_by_type.values())
    group = rng.choice(groups)
    operands = [rng.choice(group if rng.random() < 0.7 else rng.choice(groups)) for _ in "abc"]
    return rng.choice(FORMS).format(*operands)


def normalize_value(value):
    """A value of either runtime, in a form that distinguishes 1, 1.0 and true."""
    if isinstance(value, list):
        return list(map(normalize_value, value))
    if isinstance(value, datetime | timedelta):
        seconds = value.timestamp() if isinstance(value, datetime) else value.total_seconds()
        return round(seconds * 1000)
    if hasattr(value, "nanoseconds"):
        return value.nanoseconds // 10**6
    if isinstance(value, float):
        return "double", "NaN" if math.isnan(value) else value
    if isinstance(value, bool):
        return "bool", value
    return bytes(value) if isinstance(value, bytearray) else value


def test_generated_expressions_agree_with_the_reference_runtime():
    environment, rng = cel.NewEnv(variables={"body": cel.Type.DYN}), random.Random(1)
    value_count, differences, sources_by_type = 0, [], defaultdict(list)
    for index in range(3000):
        source = ATOMS[index] if ATOMS[index:] else generate_expression(rng, sources_by_type)
        result = environment.compile(source, disable_check=True).eval(data={"body": BODY})
        expected = (
            FAILS if result.type() == cel.Type.ERROR else normalize_value(result.plain_value())
        )
        value_count += expected != FAILS
        if len(source) < 50 and (expected != FAILS or ATOMS[index:]):
            sources_by_type[result.type().name()].append(source)
        try:
            expression = Expression(source, Options(exact_arithmetic=False))
        except ValueError:
            continue
        try:
            actual = normalize_value(expression.evaluate({"body": BODY}))
        except EvaluationError:
            actual = FAILS
        # The stricter options may turn a value into a failure, but never into another value.
        strict = normalize_value(evaluate_source(source, options=PRESENCE_RULE_OPTIONS))
        if actual != expected or strict not in (expected, FAILS):
            differences.append((source, expected, actual, strict))

    assert not differences, "\n".join(map(repr, differences))
    assert value_count > 500


@pytest.mark.parametrize(
    "source",
    [
        "timestamp(body.at).getHours() == 4 && timestamp(body.at).getHours('-05:00') == 23",
        "timestamp(body.at).getDate('Europe/Zurich') == 2",
        "timestamp('2026-03-01T00:00:00.000000001Z') > timestamp('2026-03-01T00:00:00Z')",
        "string(timestamp(body.at)) == '2026-03-02T04:30:00.500Z'",
        "string(duration('-1h0.5s')) == '-3600.500s'",
        r"!'٣'.matches('^\\d$') && '3'.matches(r'^\d$') && size('ü') == 1",
        r"'\x41\101\u0041\n' == '''AAA" + "\n''' // A comment.",
        "-9223372036854775808 < 0 && 0x10 == 16 && 7 / -2 == -3 && -7 % 2 == -1",
        "duration('61.5s').getMilliseconds() == 500 && body.l.existsOne(x, x > 2)",
        "1 + 2 * 3 == 7 || false && false",
        "string(1234567.89) == '1234567.89' && string(true) == 'true'",
        "body.mixed.exists(x, x.a == 1) && !body.mixed.all(x, x.a == 2)",
        "minorUnits(19.99, 'EUR') == 1999 && minorUnits(500, 'jpy') == 500",
        "minorUnits('1.234', 'KWD') == 1234 && minorUnits(0.07, 2) == 7",
    ],
)
def test_expression_follows_the_specification(source):
    assert evaluate_source(source) is True


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("body.digits != 12", FAILS),
        ("body.n != 12", FAILS),
        ("body.t != 1", FAILS),
        ("!(body.i in ['7'])", FAILS),
        ("body.l != ['1', 2, 3]", FAILS),
        ("body.o != {'a': '1', 'b': 'x'}", FAILS),
        ("{}.all(r, r.id != 1)", FAILS),
        ("size({}) == 0", FAILS),
        ("!('a' in {})", FAILS),
        ("string(body.d) != '2.50'", FAILS),
        ("string(body.i) != '7.00'", FAILS),
        ("int(-9223372036854775808.0)", FAILS),
        ("string(body.i) != '70' && {true: 1} != {1: 1}", True),
        ("body.l != ['1', 2, 4]", True),
        ("body.i != 7.5 && body.i != null && body.n == null", True),
        ("body.n in [null, 1] && !(body.i in [null, 1])", True),
        ("body.digits != 12 || body.i == 7", True),
        ("body.o.all(key, key != 'c')", True),
        ("0.1 + body.d * 0.08 != 0.3", FAILS),
        ("0.1 + body.d * 0.08 < 1.0", True),
        ("minorUnits(body.d, 'JPY')", FAILS),
        ("minorUnits(body.d, 'XXX')", FAILS),
        ("minorUnits('1e999999999', 'EUR')", FAILS),
    ],
)
def test_a_rule_fails_where_a_value_would_mislead(source, expected):
    assert evaluate_source(source) == expected


def test_another_items_type_does_not_hide_a_match():
    def evaluate_presence(source):
        return evaluate_source(source, [{"ref": None}, {"ref": "a"}], PRESENCE_RULE_OPTIONS)

    assert evaluate_presence("size(body.filter(r, r.ref == 'a')) == 1") is True
    assert evaluate_presence("body.exists_one(r, r.ref == 'a')") is True
    assert evaluate_presence("size(body.filter(r, r.ref == 'b')) == 0") == FAILS
    assert evaluate_presence("size(body.filter(r, r.ref != 'b')) == size(body)") == FAILS
    assert evaluate_presence("body.filter(r, r.ref == 'a').all(r, true)") == FAILS


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("18446744073709551615", "body == 18446744073709551615u"),
        ("18446744073709551617", "string(body) == '18446744073709551617' && body != 1"),
        ("9007199254740993", "body != 9007199254740992.0"),
        ("1234567890123456.78", "body != 1234567890123456.8 && body == '1234567890123456.780'"),
        ("19.989999999999998", "body == 19.99"),
        ("1e400", "body > 1e308"),
        ("1" * 5000, "size(body) == 5000"),
        ('[{"a": NaN}, {"a": 1, "a": 2}, {"a": 3}]', "body.exists(r, r.a == 3)"),
    ],
    ids=lambda value: value[:20],
)
def test_a_json_number_is_never_rounded(text, source):
    assert evaluate_source(source, parse_json(text)) is True
