"""Case variants: subjects whose key keeps the letter case of their text.

Subjects that differ only in case share one folded row, whose lock serializes the choice below.
Either that row has effects, or it has variants and they do, but never both. So a change to an
action's `case_sensitive` cannot hide a subject's history from admission.
"""

from broker.core import db
from reconciliation import hashes, repository

# Whether the folded row has effects, whether the given variant exists, and whether another does.
_READ_USAGE = """
    SELECT (SELECT true FROM effect WHERE subject_id = %(folded_key)s LIMIT 1),
           (SELECT true FROM effect_subject WHERE key = %(variant_key)s),
           (SELECT true FROM effect_subject
            WHERE folded_key = %(folded_key)s AND key <> %(variant_key)s LIMIT 1)
"""
_INSERT_SUBJECT = "INSERT INTO effect_subject VALUES (%s, %s) ON CONFLICT DO NOTHING"


def select_subject_key(subject: str, *, case_sensitive: bool) -> str | None:
    """Return the key under which effects on `subject` are recorded. Writes nothing.

    Return None if `case_sensitive` is false and `subject` has a variant in another case, which
    holds part of its history.
    """
    folded_key = hashes.compute_subject_key(subject)
    variant_key = hashes.compute_variant_key(subject)
    [(has_effects, is_variant, has_other_variants)] = db.execute_sql(
        _READ_USAGE, {"folded_key": folded_key, "variant_key": variant_key}
    )
    if has_other_variants and not case_sensitive:
        return None
    return variant_key if is_variant or (case_sensitive and not has_effects) else folded_key


def insert_variant(key: str, *, folded_key: str) -> None:
    """Insert the variant `key` if it is missing. The caller holds the lock of `folded_key`."""
    db.execute_sql(_INSERT_SUBJECT, [key, folded_key])


def reserve_subject_key(subject: str) -> str:
    """Return the key that a case-sensitive action gives `subject`, and make that permanent."""
    folded_key = hashes.compute_subject_key(subject)
    db.execute_sql(_INSERT_SUBJECT, [folded_key, None])
    repository.lock_subject(folded_key)
    key = select_subject_key(subject, case_sensitive=True)
    assert key
    if key != folded_key:
        insert_variant(key, folded_key=folded_key)
    return key
