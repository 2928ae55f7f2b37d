from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Model

from broker.core.problems import FieldError, Problem


def validate_and_insert(instance: Model) -> None:
    """Insert `instance`, or raise a `validation-failed` Problem that lists each invalid field."""
    _validate(instance)
    try:
        with transaction.atomic():
            instance.save(force_insert=True)
    except IntegrityError:
        # A concurrent transaction took the id. It has committed, so validation now names the cause.
        _validate(instance)
        raise


def resolve_id(model: type[Model], text: str) -> str:
    """Return the primary key of `model` that is `text` in any letter case.

    Return `text` unchanged if none matches, or if several do, as rows from release 0.1.0 may.
    """
    matches = list(model._default_manager.filter(pk__iexact=text).values_list("pk", flat=True)[:2])
    return str(matches[0]) if len(matches) == 1 else text


def _validate(instance: Model) -> None:
    try:
        instance.full_clean()
    except ValidationError as error:
        errors = [
            FieldError("invalid", "/id" if field == NON_FIELD_ERRORS else f"/{field}", message)
            for field, messages in error.message_dict.items()
            for message in messages
        ]
        raise Problem("validation-failed", errors=errors) from None
