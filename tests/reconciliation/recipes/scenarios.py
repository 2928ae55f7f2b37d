"""The faults that every recipe must survive, as a base class for its tests."""

from collections.abc import Callable
from dataclasses import dataclass

from django.core.management import call_command

from tests.support.effects import get_state

COMMITTED, DISPROVED = ("COMMITTED", None), ("DISPROVED", None)
REFUSED = ("NOT_DISPATCHED", "precondition-failed")
UNREADABLE = ("UNKNOWN", "verifier-unavailable")
INCONCLUSIVE = ("UNKNOWN", "evidence-inconclusive")
# Syntax of HTML, XML, JSON, GraphQL, URLs and templates, on one line and on several.
MARKUP_LINE = "<b a='1'>\"é\" &amp; ]]> --> {effectId} $id #?x=%2F+"
MARKUP = f'{MARKUP_LINE}\\"}}\r\nX-Injected: 1\n\n\t🙂'


@dataclass
class Recipe:
    """`count_writes()` is the real system's own count of the writes that it got in this test."""

    action: str
    input: dict
    count_writes: Callable[[], int]


def list_error_details(effect):
    return [error["detail"] for error in effect["errors"]]


class FaultScenarios:
    """Needs the fixtures `recipe`, `install` and `proxy`."""

    def test_unmodified_page_passes_check_actions(self, recipe, install, capsys):
        install.install_unmodified()

        call_command("check_actions")

        assert "examples passed" in capsys.readouterr().out

    def test_lost_response_is_committed(self, recipe, install, acme, proxy):
        install()
        proxy.drops_response = proxy.is_write

        assert get_state(acme.propose(recipe.action, recipe.input)) == COMMITTED

        repeat = acme.propose(recipe.action, recipe.input)
        assert get_state(repeat) == ("NOT_DISPATCHED", "already-committed")
        assert (recipe.count_writes(), len(proxy.writes)) == (1, 1)

    def test_unknown_effect_is_recovered_without_a_dispatch(self, recipe, install, acme, proxy):
        install()
        proxy.drop_responses_from_dispatch()

        effect = acme.propose(recipe.action, recipe.input)
        assert get_state(effect) == UNREADABLE
        assert acme.propose(recipe.action, recipe.input, deduplicationKey="ticket-1") == effect
        assert acme.propose(recipe.action, recipe.input)["reason"] == "unresolved-effect"

        proxy.reset_faults()
        assert get_state(acme.recover(effect)) == COMMITTED
        assert (recipe.count_writes(), len(proxy.writes)) == (1, 1)

        # The count would show a second dispatch.
        proxy.forward(proxy.writes[0])
        assert recipe.count_writes() == 2

    def test_delayed_request_is_not_disproved(self, recipe, install, acme, proxy):
        install()
        proxy.drops_request = proxy.is_write

        effect = acme.propose(recipe.action, recipe.input)
        assert get_state(effect) == ("UNKNOWN", "absence-not-final")
        assert (recipe.count_writes(), len(proxy.writes)) == (0, 1)

        proxy.forward(proxy.writes[0])
        assert get_state(acme.recover(effect)) == COMMITTED
        assert (recipe.count_writes(), len(proxy.writes)) == (1, 1)

    def test_unreadable_precondition_is_not_dispatched(self, recipe, install, acme, proxy):
        install()
        proxy.drops_response = lambda _call: True

        assert get_state(acme.propose(recipe.action, recipe.input)) == REFUSED
        assert (recipe.count_writes(), proxy.writes) == (0, [])
