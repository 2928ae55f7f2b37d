"""Admin actions: the buttons and forms through which the portal calls services."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.utils.html import format_html
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import normalize_newlines

from broker.core import audit
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from broker.portal import optimistic_locking, timelines
from broker.portal.display import format_count, get_detail_url, get_list_url, get_page_url
from broker.portal.hooks import Panel
from broker.portal.previews import Preview, parse_submitted_preview
from broker.portal.prior_changes import (
    ActionPhrases,
    PriorChange,
    find_prior_changes,
    get_opened_at,
    report_counts,
    warn_of_no_change,
)
from broker.portal.roles import Roles, get_actor, has_role, require_role
from broker.portal.site import portal, render_page

FormData = dict[str, Any]
ActionResult = str | HttpResponseBase
"""A success message to show after redirecting to the return URL, or a complete response."""

MAX_REASON_LENGTH = 2000
_DRAFT_TEXT = "You had to sign in again, so this has not been saved. Check it, then confirm."
_ERASED_TARGET_CAUSE = "no text can be added where personal details have been erased."


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 3}),
        help_text="Kept in the audit log, with your name and the time.",
    )


class NoteForm(forms.Form):
    note = forms.CharField(
        max_length=MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 4}),
        help_text="Staff see it on the timeline, with your name and the time. Partners do not.",
    )


class AdminAction[R]:
    """A button, its form and its service call. `R` is the record's model, or None if global."""

    name: ClassVar[str]
    label: ClassVar[str]
    roles: ClassVar[Roles]
    explanation: ClassVar[str] = ""
    form_class: ClassVar[type[forms.Form]] = ReasonForm
    requires_form: ClassVar[bool] = True
    """If False, the button posts immediately, with no confirmation form."""
    style: ClassVar[str] = ""
    """`primary` or `danger`."""
    icon: ClassVar[str] = ""
    bulk_limit: ClassVar[int] = 1000
    return_url_name: ClassVar[str] = "index"
    """For a global action: the URL name to redirect to afterwards."""
    audit_actions: ClassVar[ActionPhrases] = {}
    """The audit actions that it writes, each with the phrase that reports it to a later user."""
    preempted_by: ClassVar[ActionPhrases] = {}
    """Other admin actions' `audit_actions` that make this one a no-op."""
    conflicts_with: ClassVar[ActionPhrases] = {}
    """For a global action: the audit actions that make its open forms stale."""
    no_change_text: ClassVar[str] = ""
    """A sentence that says why there was nothing to change."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.actor = get_actor(request)
        self._current_version: str | None = None
        self._form_version = request.POST.get("version")
        self.submitted_preview = parse_submitted_preview(request)

    def is_available(self, record: R) -> bool:
        """Return whether to show the button. This is no validation: `perform` must do that."""
        return True

    def get_defaults(self) -> FormData:
        return {}

    def get_initial(self, record: R) -> FormData:
        return self.get_defaults()

    def get_subtitle(self) -> str:
        """Return the text under the heading of a global action's form."""
        return ""

    def prepare_form(self, form: forms.Form, record: R) -> None:
        """Adapt the fields of `form` to `record`, before the form is validated or shown."""

    def get_reason_target(self, record: R) -> tuple[str, object]:
        """Return the audit target type and id to store the reason under; by default `record`'s."""
        return type(record).__name__.lower(), getattr(record, "pk", None)

    def get_panels(self, record: R) -> list[Panel]:
        """Return the panels to show above the form, for the user to read before confirming."""
        return []

    def get_preview(self, records: QuerySet[Any]) -> Preview | None:
        """Return the facts to show in the form, for one record or for a selection of `records`.

        `perform` passes `self.submitted_preview` to its service, which rejects any other facts.
        """
        return None

    def get_version(self, record: R) -> str | None:
        """Return a value that changes with what the form acts on, or None to check nothing.

        A form that was opened with another version is rejected. Configuration records have
        a version by default, as has an action with `conflicts_with`.
        """
        if self.conflicts_with:
            return str(AuditEntry.objects.filter(action__in=self.conflicts_with).count())
        changes = optimistic_locking.get_configuration_changes(record)
        return None if changes is None else str(changes.count())

    def perform(self, record: R, data: FormData) -> ActionResult:
        """Call one service as `self.actor`, and return the success message or a response.

        A `Problem` is shown as an error. If the call writes no audit entry, it changed nothing:
        the message is dropped, and the form returns with `no_change_text` and who acted first.
        """
        raise NotImplementedError

    def perform_bulk(self, records: QuerySet[Any], data: FormData) -> ActionResult:
        """Call `perform` on each of `records`, so that one `Problem` does not stop the others."""
        changed_count, error_counts, no_op_counts = 0, Counter[str](), Counter[str]()
        for record in records:
            try:
                with audit.collect_entries() as entries:
                    self.perform(record, data)
            except Problem as problem:
                error_counts[str(problem)] += 1
                continue
            if entries:
                changed_count += 1
            else:
                change = self._find_preempting_change(record, data)
                no_op_counts[change.summarize() if change else self.no_change_text] += 1
        report_counts(self.request, messages.ERROR, "Refused for {}: {}", error_counts)
        report_counts(self.request, messages.WARNING, "Nothing changed for {}: {}", no_op_counts)
        return f"{self.label}: done for {format_count(changed_count, 'record')}."

    def report_skipped(self, model: type[Model], ids: Collection[object]) -> None:
        """Add warnings that name who removed the rows `ids` from the list since it was opened."""
        entries = AuditEntry.objects.filter(target_id__in=[str(id) for id in ids])
        causes = Counter(map(PriorChange.summarize, self._find_recent_changes(model, entries)))
        causes[""] = len(ids) - causes.total()
        report_counts(
            self.request, messages.WARNING, "Skipped {} that had left the list. {}", +causes
        )

    def get_audit_trail(self, record: R, data: FormData) -> QuerySet[AuditEntry]:
        """Return the audit entries of `record`. Override it if their target is not `record.pk`."""
        if (changes := optimistic_locking.get_configuration_changes(record)) is not None:
            return changes
        if isinstance(record, Model):
            return timelines.get_audit_entries(record.pk)
        return AuditEntry.objects.none()

    def redirect_to_object(self, record: Model, message: str = "") -> ActionResult:
        return self._build_response(message, get_detail_url(type(record), record.pk))

    def render_secrets(self, title: str, values: dict[str, str], record: Model) -> ActionResult:
        """Render `values` directly in the response, so no session or message cookie stores them."""
        result = get_detail_url(type(record), record.pk)
        return render_page(
            self.request, "portal/secret.html", title=title, values=values.items(), done=result
        )

    def handle_form(
        self,
        callback: Callable[[FormData], ActionResult],
        *,
        return_url: str,
        is_submitted: bool,
        initial: FormData | None = None,
        record: R | None = None,
        selection: QuerySet[Any] | None = None,
        **context: object,
    ) -> HttpResponseBase:
        """Render the form, or call `callback` with its data and redirect to `return_url`.

        If `callback` raises a `Problem` or changes nothing, the form is rendered with its input.
        """
        request = self.request
        require_role(request, self.roles)
        return_url = (
            _get_safe_redirect_url(request.POST.get("back") or request.GET.get("back"))
            or return_url
        )
        form = self._build_form(is_submitted=is_submitted, initial=initial or self.get_defaults())
        if record is not None:
            if "reason" in form.fields and audit.is_erased(*self.get_reason_target(record)):
                _disable_reason(form.fields["reason"])
            self.prepare_form(form, record)
        if "is_draft" in request.POST:  # Sent by `portal/drafts.js`, not by the user.
            messages.warning(request, _DRAFT_TEXT)
        elif form.is_valid():
            # `callback` may pop from its data, which `get_audit_trail` reads afterwards.
            result = self._call_action(lambda: callback(dict(form.cleaned_data)), form, record)
            if result is not None:
                return self._build_response(result, return_url)
            if not self.requires_form:
                return HttpResponseRedirect(return_url)
        if isinstance(record, Model):
            selection = type(record)._default_manager.filter(pk=record.pk)
        preview = None if selection is None else self.get_preview(selection)
        return self._render_form(form, back=return_url, preview=preview, **context)

    def handle_object(self, record: R, *, return_url: str, **context: Any) -> HttpResponseBase:
        require_role(self.request, self.roles)
        is_submitted = self.request.method == "POST"
        self._current_version = self.get_version(record) if self.requires_form else None
        if not is_submitted:
            self._form_version = self._current_version
        if self._current_version is not None and isinstance(record, Model):
            # The values in the form must be no older than the version that it carries.
            record.refresh_from_db()
        return self.handle_form(
            lambda data: self.perform(record, data),
            return_url=return_url,
            is_submitted=is_submitted,
            initial=self.get_initial(record),
            record=record,
            panels=lambda: self.get_panels(record),
            **context,
        )

    def handle_deleted_object(self, model: type[Model], pk: object) -> HttpResponseBase:
        """Return 404 with the submitted text, for a record deleted while its form was open."""
        require_role(self.request, self.roles)
        changes = self._find_recent_changes(model, timelines.get_audit_entries(pk))
        cause = "This record no longer exists."
        warn_of_no_change(
            self.request, cause, next(iter(changes), None), has_form=self.requires_form
        )
        form = self._build_form(is_submitted=True, initial={})
        response = self._render_form(form, back=get_list_url(model))
        response.status_code = 404
        return response

    def _build_form(self, *, is_submitted: bool, initial: FormData) -> forms.Form:
        form_class = self.form_class if self.requires_form else forms.Form
        data = _normalize_line_breaks(self.request.POST) if is_submitted else None
        form = form_class(data, initial=initial)
        for field in form.fields.values():
            # Browsers silently truncate pasted text at `maxlength`. The field's validator
            # rejects it instead, and the form keeps the full text.
            field.widget.attrs.pop("maxlength", None)
        return form

    def _render_form(self, form: forms.Form, **context: object) -> HttpResponseBase:
        context |= {"action": self, "form": form, "opened_at": get_opened_at(self.request)}
        context["version"] = self._form_version
        return render_page(self.request, "portal/action_form.html", title=self.label, **context)

    def _call_action(
        self, callback: Callable[[], ActionResult], form: forms.Form, record: Any
    ) -> ActionResult | None:
        """Return the result of `callback`; or None, after reporting why it changed nothing."""
        data = dict(form.cleaned_data)
        try:
            with self._require_version(record), audit.collect_entries() as entries:
                result = callback()
        except Problem as problem:
            self._report_problem(problem, form)
            if isinstance(problem, optimistic_locking.StaleFormError):
                # Only a user who has been shown the current values gets the current version.
                optimistic_locking.add_current_values(
                    form, form.initial if record is not None else {}
                )
                self._form_version = self._current_version
            trail = self.get_audit_trail(record, data)
            for recent in self._find_recent_changes(type(record), trail):
                text = format_html("Since you opened this form: {}", recent.render_sentence())
                messages.warning(self.request, text)
            return None
        if self.requires_form and any(map(audit.is_reason_omitted, entries)):
            messages.warning(self.request, f"The reason was not kept: {_ERASED_TARGET_CAUSE}")
        is_audited = self.requires_form or bool(self.audit_actions)
        if entries or not is_audited or not isinstance(result, str):
            return result
        change = self._find_preempting_change(record, data)
        warn_of_no_change(self.request, self.no_change_text, change, has_form=self.requires_form)
        return None

    def _require_version(self, record: R) -> AbstractContextManager[None]:
        if self._current_version is None:
            return nullcontext()
        return optimistic_locking.require_version(
            self._form_version, lambda: self.get_version(record), lock_key=str(record)
        )

    def _report_problem(self, problem: Problem, form: forms.Form) -> None:
        if self.requires_form:
            _add_problem_errors(form, problem)
        else:
            messages.error(self.request, str(problem))

    def _find_preempting_change(self, record: Any, data: FormData) -> PriorChange | None:
        """Return the latest change that made this action a no-op, if any."""
        phrases = {**self.audit_actions, **self.preempted_by}
        trail = self.get_audit_trail(record, data)
        return next(iter(find_prior_changes(trail, phrases, viewer=self.actor)), None)

    def _find_recent_changes(
        self, model: type[Model], entries: QuerySet[AuditEntry]
    ) -> Iterable[PriorChange]:
        """Return each target's latest change by any action on `model` since the page was opened."""
        action_classes = [*object_actions.get(model, {}).values(), type(self)]
        phrases = ChainMap(*(dict(action.audit_actions) for action in action_classes))
        phrases = phrases.new_child(dict(self.conflicts_with))
        recent = entries.filter(at__gte=get_opened_at(self.request))
        return find_prior_changes(recent, phrases, viewer=self.actor)

    def _build_response(self, result: ActionResult, return_url: str) -> HttpResponseBase:
        if not isinstance(result, str):
            return result
        if result:
            messages.success(self.request, result)
        return HttpResponseRedirect(return_url)


AdminActionClass = type[AdminAction[Any]]

object_actions: defaultdict[type[Model], dict[str, AdminActionClass]] = defaultdict(dict)


def register_object_action[A: AdminActionClass](model: type[Model]) -> Callable[[A], A]:
    """Return a class decorator that adds an action's button to the detail page of `model`."""

    def register(action: A) -> A:
        object_actions[model][action.name] = action
        return action

    return register


def register_global_action[A: AdminActionClass](action: A) -> A:
    """Serve an action that takes no record at /admin/do/NAME/, as `admin:do-NAME`."""

    @portal.register_page(f"do/{action.name}/", name=f"do-{action.name}", roles=action.roles)
    def view(request: HttpRequest) -> HttpResponseBase:
        instance = action(request)
        return instance.handle_object(
            None, return_url=get_page_url(action.return_url_name), about=instance.get_subtitle()
        )

    return action


def get_permitted_actions(
    request: HttpRequest, action_classes: Sequence[AdminActionClass]
) -> list[AdminAction[Any]]:
    """Instantiate those of `action_classes` that the user's roles allow."""
    return [action(request) for action in action_classes if has_role(request, action.roles)]


def _disable_reason(field: forms.Field) -> None:
    """Disable the reason `field`, since `audit.record_entry` would omit its value."""
    field.disabled, field.help_text = True, ""
    field.initial = f"None is kept: {_ERASED_TARGET_CAUSE}"


def _normalize_line_breaks(posted: QueryDict) -> QueryDict:
    """Return `posted` with LF line breaks. Browsers send CRLF, which counts as two characters."""
    normalized = posted.copy()
    for name, values in posted.lists():
        normalized.setlist(name, [normalize_newlines(value) for value in values])
    return normalized


def _get_safe_redirect_url(url: str | None) -> str | None:
    is_safe = url and url.isprintable() and url_has_allowed_host_and_scheme(url, allowed_hosts=None)
    return url if is_safe else None


def _add_problem_errors(form: forms.Form, problem: Problem) -> None:
    for error in problem.errors:
        field = error.pointer.lstrip("/")
        form.add_error(field if field in form.fields else None, error.detail)
    if not problem.errors:
        form.add_error(None, problem.detail)
