"""Read-only queries about subjects. None costs more than reading one subject's effects."""

from collections.abc import Collection

from django.db.models import Case, Q, QuerySet, Subquery, When, Window
from django.db.models.functions import RowNumber

from broker.core import db
from reconciliation import hashes
from reconciliation.models import Approval, Effect, EffectDetails, Subject
from reconciliation.rules.enums import Outcome

MAX_VALUE_MATCHES = 500
"""The number of effects whose subject `find_subjects` reads. One value can be in many subjects."""
MAX_CASE_VARIANTS = 10

# Scalar subqueries, because the planner may turn a join into a scan.
_READ_TEXTS_SQL = """
    SELECT key, (
        SELECT (SELECT subject FROM effect_details WHERE effect_id = effect.id) FROM (
            SELECT id, erased_at FROM effect
            WHERE subject_id BETWEEN key AND key ORDER BY subject_id, turn
        ) effect WHERE erased_at IS NULL LIMIT 1
    ) FROM unnest(%s::text[]) key
"""
_SELECT_WITH_SEVERAL_EFFECTS_SQL = """
    SELECT key FROM unnest(%s::text[]) key, LATERAL (
        SELECT FROM effect WHERE subject_id BETWEEN key AND key
        ORDER BY subject_id, turn OFFSET 1 LIMIT 1
    ) second_effect
"""


def select_keys_with_several_effects(keys: Collection[str]) -> set[str]:
    """Return the subjects in `keys` that have more than one effect, in one query."""
    rows = db.execute_sql(_SELECT_WITH_SEVERAL_EFFECTS_SQL, [list(keys)]) if keys else []
    return {key for (key,) in rows}


def read_subject_texts(keys: Collection[str]) -> dict[str, str]:
    """Return the text of each subject in `keys`, unless all its effects are erased or gone."""
    rows = db.execute_sql(_READ_TEXTS_SQL, [list(keys)]) if keys else []
    return {key: text for key, text in rows if text}


def find_subjects(text: str, *, limit: int) -> dict[str, str]:
    """Return by key up to `limit` unerased subjects that are `text`, or have it as a value."""
    details = EffectDetails.objects.filter(search_terms__overlap=hashes.compute_search_hashes(text))
    # Not a limit on `details`: the planner overestimates their matches, and would scan the table.
    effects = Effect.objects.filter(db.build_id_in_filter(details.values("effect_id")))
    keys = effects.values_list("subject_id", flat=True)[:MAX_VALUE_MATCHES]
    unique_keys = list(dict.fromkeys(filter(None, keys)))[:limit]
    return read_subject_texts([*hashes.compute_subject_keys(text), *unique_keys])


def find_case_variants(key: str) -> dict[str, str]:
    """Return by key the other unerased subjects that differ from `key`'s only in letter case."""
    folded_key = Subquery(Subject.objects.filter(key=key).values("folded_key")[:1])
    variants = Subject.objects.filter(folded_key=folded_key).exclude(key=key)
    return read_subject_texts(list(variants.values_list("key", flat=True)[:MAX_CASE_VARIANTS]))


def filter_by_subject_key(key: str) -> QuerySet[Effect]:
    """Return the effects on the subject `key`. No ordering of them can make it scan the ledger."""
    return Effect.objects.filter(
        db.build_id_in_filter(Effect.objects.filter(subject=key).values("id"))
    )


def list_latest_requests(key: str) -> list[Effect]:
    """Return each action's last dispatch on `key`, any later refusal, and its pending approval."""
    dispatch_turn = Case(When(~Q(outcome=Outcome.NOT_DISPATCHED), then="turn"))
    last_dispatch_first = dispatch_turn.desc(nulls_last=True), "-serial"
    ranked = Effect.objects.filter(subject=key).annotate(
        dispatch_rank=Window(RowNumber(), partition_by="action", order_by=last_dispatch_first),
        request_rank=Window(RowNumber(), partition_by="action", order_by="-serial"),
    )
    latest = ranked.filter(Q(dispatch_rank=1) | Q(request_rank=1))
    pending = Approval.objects.pending().filter(subject_key=key).values("effect_id")
    return [*latest, *Effect.objects.filter(db.build_id_in_filter(pending))]
