"""A confirmation for forms that would apply a retention period of zero."""

from contextlib import suppress
from typing import Any, ClassVar

from django import forms

from broker.core.problems import Problem
from broker.core.retention_periods import ZERO_PERIOD_WARNING, is_zero_period
from broker.core.services.partners import resolve_policy


class ZeroPeriodConfirmationForm(forms.Form):
    """Fails validation, and adds a checkbox, until the user confirms a zero period."""

    period_field: ClassVar[str]
    """The name of the field that holds a period, or a policy's name."""

    def clean(self) -> dict[str, Any]:
        if is_zero_period(self._find_period()):
            self.fields["accept_zero_period"] = forms.BooleanField(
                label="Use a period of zero anyway", required=False
            )
            if not self["accept_zero_period"].data:
                self.add_error(self.period_field, ZERO_PERIOD_WARNING)
        return self.cleaned_data

    def _find_period(self) -> str | None:
        # The service reports text that is neither a period nor a policy.
        with suppress(Problem):
            return resolve_policy(self.cleaned_data.get(self.period_field, "")).period
        return None
