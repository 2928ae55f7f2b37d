from reconciliation.models.approvals import Approval, RequestPreview
from reconciliation.models.controls import (
    ConnectionPace,
    Pause,
    StandingAuthority,
    VerifierRegistration,
)
from reconciliation.models.data_loss import DatabaseIdentity, DataLoss
from reconciliation.models.effects import DisposedEffect, Effect, EffectDetails, Subject
from reconciliation.models.follow_ups import Contradiction, Decision, Release
from reconciliation.models.results import (
    Evidence,
    Lease,
    Observation,
    Output,
    Read,
    RecoveryRecord,
    Result,
)
from reconciliation.models.reverifications import Reverification

__all__ = [
    "Approval",
    "ConnectionPace",
    "Contradiction",
    "DataLoss",
    "DatabaseIdentity",
    "Decision",
    "DisposedEffect",
    "Effect",
    "EffectDetails",
    "Evidence",
    "Lease",
    "Observation",
    "Output",
    "Pause",
    "Read",
    "RecoveryRecord",
    "Release",
    "RequestPreview",
    "Result",
    "Reverification",
    "StandingAuthority",
    "Subject",
    "VerifierRegistration",
]
