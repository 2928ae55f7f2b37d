"""Denying an offboarded organization's pending proposals. Its other effects are unchanged."""

from collections.abc import Collection

from broker.core.actors import Actor
from broker.core.services.offboarding import OffboardingStep
from reconciliation.models import Approval, Effect, Subject
from reconciliation.models.approvals import ApprovalQuerySet
from reconciliation.rules.enums import ApprovalStatus
from reconciliation.services import approvals

DENIAL_REASON = "Its organization was offboarded."
MAX_COUNTED = 1000


class ApprovalStep(OffboardingStep):
    name, title = "approvals", "Proposals waiting for approval"
    consequence = "Each is denied in your name, and is not sent."

    def _select_pending(self) -> ApprovalQuerySet:
        return Approval.objects.pending().filter(organization_id=self.organization_id)

    def find_items(self) -> dict[str, str]:
        # No subject, because an administrator may not read the ledger.
        return {
            str(row.effect_id): f"{row.action}, proposed {row.requested_at:%Y-%m-%d %H:%M} UTC"
            for row in self._select_pending().order_by("serial")
        }

    def lock_items(self) -> None:
        subjects = Subject.objects.filter(key__in=self._select_pending().values("subject_key"))
        list(subjects.select_for_update(no_key=True).order_by("key").values_list("key"))

    def end_items(self, ids: Collection[str], *, by: Actor, reason: str) -> None:
        for effect_id in ids:
            approval = approvals.lock_approval(effect_id)
            approvals.resolve_approval(
                approval, ApprovalStatus.DENIED, actor=by, reason=DENIAL_REASON
            )

    def describe_kept(self) -> list[str]:
        unknown = Effect.objects.waiting().filter(organization_id=self.organization_id)
        count = unknown[: MAX_COUNTED + 1].count()
        figure = f"{MAX_COUNTED:,}+" if count > MAX_COUNTED else count or "none"
        return [
            f"Its UNKNOWN effects ({figure} now) stay in support's queue, and are verified as "
            "before. An effect that is already being sent finishes."
        ]
