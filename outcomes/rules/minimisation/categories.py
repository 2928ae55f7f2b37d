"""The categories of sensitive data, named as in a relationship's `disclose`."""

from typing import NamedTuple

IDENTITY = "customer-identity"
ADDRESS = "address"
PRICE = "price"
GOODS = "goods-details"


class Finding(NamedTuple):
    category: str
    description: str
    """Completes the sentence "This holds …"."""
