from broker.retention.models.disposals import Certificate, Disposal, DisposalItem, Erasure
from broker.retention.models.holds import ActionPeriod, LegalHold
from broker.retention.models.summaries import (
    MonthlyRetentionSummary,
    OrganizationRetentionSummary,
    RetentionScan,
    RetentionSummary,
    Review,
)

__all__ = [
    "ActionPeriod",
    "Certificate",
    "Disposal",
    "DisposalItem",
    "Erasure",
    "LegalHold",
    "MonthlyRetentionSummary",
    "OrganizationRetentionSummary",
    "RetentionScan",
    "RetentionSummary",
    "Review",
]
