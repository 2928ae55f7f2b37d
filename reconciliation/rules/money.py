"""Exact conversion between an amount and its count of minor units, by ISO 4217."""

from decimal import Decimal
from fractions import Fraction

MAX_DIGITS = 19


class MoneyError(ValueError):
    """The message names the cause, and never the amount or the currency."""


def get_decimal_places(currency: str) -> int:
    """Return the ISO 4217 exponent of `currency`: 2 for `EUR` or `eur`, 0 for `JPY`."""
    from iso4217 import Currency  # It parses the whole table, which few processes need.

    try:
        places: int | None = Currency(currency.upper()).exponent
    except ValueError:
        places = None
    if places is None:
        raise MoneyError("the currency is not an ISO 4217 code that has a minor unit")
    return places


def to_minor_units(amount: Decimal, currency: str | int) -> int:
    """Return `amount` in minor units. Raises `MoneyError` instead of rounding.

    `currency` is an ISO 4217 code, or a number of decimal places.
    """
    places = get_decimal_places(currency) if isinstance(currency, str) else currency
    if not (amount.is_finite() and abs(amount.adjusted()) <= MAX_DIGITS >= places >= 0):
        raise MoneyError("the amount or its number of decimal places is out of range")
    units = Fraction(amount) * 10**places
    if units.denominator != 1:
        raise MoneyError("the amount has more decimal places than its currency")
    return int(units)


def format_minor_units(units: int, currency: str) -> str:
    """Return `7.50 EUR` for 750 and `eur`, or `500 JPY` for 500 and `jpy`."""
    return f"{Decimal(units).scaleb(-get_decimal_places(currency)):f} {currency.upper()}"
