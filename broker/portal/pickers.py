"""Pickers: text inputs that suggest stored values, which `picker.js` fetches as the user types.

A page holds no list of choices, so its cost does not grow with their number. Typed text is still
accepted, so a form works without JavaScript.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from django import forms
from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from broker.core.models import Organization
from broker.portal.display import get_page_url

ChoiceKind = Literal["organization", "member", "relationship", "policy"]


class PickerInput(forms.TextInput):
    """Suggests values of `kind`. With `kind_field`, that field's current value is the kind."""

    def __init__(self, kind: ChoiceKind | None = None, *, kind_field: str = "") -> None:
        super().__init__()
        self.kind, self.kind_field = kind, kind_field

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return self.render_picker(name, value, attrs, renderer)

    def render_picker(
        self, name: str, value: Any, attrs: Any, renderer: Any, **context: object
    ) -> SafeString:
        list_id = f"{(attrs or {}).get('id', name)}-choices"
        attrs = {
            **(attrs or {}),
            "role": "combobox",
            "aria-autocomplete": "list",
            "aria-expanded": "false",
            "aria-controls": list_id,
            "autocomplete": "off",
            "spellcheck": "false",
        }
        context |= {"widget": self, "name": name, "list_id": list_id}
        context["url"] = get_page_url("choices")
        context["input"] = super().render(name, value, attrs, renderer)
        return render_to_string("portal/parts/picker.html", context)


class MembersInput(PickerInput):
    """Picks several organizations. Each chosen one is a checkbox with the input's name."""

    def __init__(self) -> None:
        super().__init__("member")
        self.attrs["placeholder"] = "Search by name or id"

    def use_required_attribute(self, initial: Any) -> bool:
        return False

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> str:
        return "\n".join(filter(None, data.getlist(name)))  # type: ignore[attr-defined]

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        entries = split_entries(value)
        chosen = Organization.objects.filter(id__in=filter(str.isprintable, entries)).order_by("id")
        chosen_ids = {organization.id for organization in chosen}
        typed = ", ".join(entry for entry in entries if entry not in chosen_ids)
        return self.render_picker(name, typed, attrs, renderer, is_multiple=True, chosen=chosen)


def split_entries(text: str | None) -> list[str]:
    """Return the distinct, non-empty parts of `text` between commas or line breaks, in order.

    A comma inside an organization's name, as in "Acme, Inc.", does not end an entry.
    """
    lines = [_split_at_commas(line) for line in (text or "").split("\n")]
    names = _load_names_with_commas() if any(len(parts) > 1 for parts in lines) else {}
    return list(dict.fromkeys(entry for parts in lines for entry in _join_names(parts, names)))


def _split_at_commas(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _load_names_with_commas() -> dict[tuple[str, ...], str]:
    """Return the organizations' names that contain a comma, by their lowercase parts."""
    names = Organization.objects.filter(name__contains=",").values_list("name", flat=True)
    return {_split_at_commas(name.lower()): name for name in names}


def _join_names(parts: tuple[str, ...], names: Mapping[tuple[str, ...], str]) -> Iterator[str]:
    """Yield `parts`, with each longest run that is a key of `names` replaced by that name.

    A run in which every part is exactly an id stays split: a form's initial value lists ids.
    """
    start, lengths = 0, sorted({len(key) for key in names if key}, reverse=True)
    while start < len(parts):
        entry, part_count = parts[start], 1
        for run in (parts[start : start + length] for length in lengths):
            name = names.get(tuple(map(str.lower, run)))
            if name and Organization.objects.filter(id__in=run).count() < len(set(run)):
                entry, part_count = name, len(run)
                break
        yield entry
        start += part_count
