from broker.core.models.audit import AuditEntry, AuditReason, ExportChunk
from broker.core.models.events import Event, FeedHead, PendingEvent
from broker.core.models.partners import (
    ApiClient,
    Audience,
    Completion,
    Disclosure,
    Organization,
    PartnerRelationship,
    RetentionPolicy,
)
from broker.core.models.system import Deployment, Heartbeat, Suspension

__all__ = [
    "ApiClient",
    "Audience",
    "AuditEntry",
    "AuditReason",
    "Completion",
    "Deployment",
    "Disclosure",
    "Event",
    "ExportChunk",
    "FeedHead",
    "Heartbeat",
    "Organization",
    "PartnerRelationship",
    "PendingEvent",
    "RetentionPolicy",
    "Suspension",
]
