"""The Python client of Outcome Broker."""

from outcome_broker_client.clients import AsyncClient, Client
from outcome_broker_client.errors import BrokerError, ProblemError
from outcome_broker_client.serialization import encode_json
from outcome_broker_client.verification import verify_chain, verify_digest
from outcome_broker_client.webhooks import verify_webhook

__all__ = [
    "AsyncClient",
    "BrokerError",
    "Client",
    "ProblemError",
    "encode_json",
    "verify_chain",
    "verify_digest",
    "verify_webhook",
]
