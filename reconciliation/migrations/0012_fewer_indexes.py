"""Three fewer index entries for a committed effect. No table is rewritten."""

from django.db import migrations, models

import broker.core.db.constraints
import reconciliation.models.constraints


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0011_release_cancellation")]

    operations = [
        migrations.RemoveConstraint(model_name="effect", name="effect_repeats_a_result"),
        migrations.RemoveConstraint(model_name="result", name="effect_result_as_repeated"),
        migrations.RemoveConstraint(model_name="result", name="effect_resolved_once"),
        migrations.RemoveConstraint(model_name="result", name="effect_result_fits_its_kind"),
        migrations.RemoveConstraint(model_name="result", name="effect_result_has_grounds"),
        migrations.RemoveIndex(model_name="effect", name="effect_by_outcome"),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("outcome", "COMMITTED"), _negated=True),
                fields=["outcome", "serial"],
                name="effect_by_outcome",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=broker.core.db.constraints.DeferredCheck(
                condition="(SELECT outcome = NEW.outcome FROM effect_result"
                " WHERE effect_id = NEW.id AND number = NEW.version)",
                event="INSERT OR UPDATE OF version, outcome",
                name="effect_repeats_a_result",
                when="NEW.version IS NOT NULL",
            ),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=broker.core.db.constraints.DeferredCheck(
                condition="(SELECT outcome = 'UNKNOWN' FROM effect_result"
                " WHERE effect_id = NEW.effect_id AND number = NEW.number - 1)",
                event="INSERT",
                name="effect_result_follows_unknown",
                when="NEW.number > 1",
            ),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=broker.core.db.constraints.DeferredCheck(
                condition="(SELECT true FROM effect WHERE id = OLD.effect_id) IS NULL",
                event="DELETE",
                name="effect_result_deleted_with_effect",
                when="true",
            ),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=reconciliation.models.constraints.PrecompiledCheck(
                condition=models.Q(
                    models.Q(("kind", "original"), ("number", 1), ("related_to", None)),
                    models.Q(
                        ("kind", "live"),
                        ("number__gt", 1),
                        ("read__isnull", False),
                        ("related_to__isnull", False),
                    ),
                    models.Q(
                        ("authority__isnull", False),
                        ("kind", "durable"),
                        ("lease__isnull", False),
                        ("number__gt", 1),
                        ("read__isnull", False),
                        ("related_to__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="effect_result_fits_its_kind",
            ),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=reconciliation.models.constraints.PrecompiledCheck(
                condition=models.Q(
                    models.Q(
                        ("outcome__in", ["COMMITTED", "DISPROVED"]),
                        ("read__isnull", False),
                        ("reason", None),
                    ),
                    models.Q(
                        ("outcome", "UNKNOWN"),
                        (
                            "reason__in",
                            [
                                "verifier-unavailable",
                                "evidence-inconclusive",
                                "evidence-contradictory",
                                "absence-not-final",
                                "process-lost",
                            ],
                        ),
                        ("reason__isnull", False),
                    ),
                    models.Q(
                        ("number", 1),
                        ("outcome", "NOT_DISPATCHED"),
                        (
                            "reason__in",
                            [
                                "unknown-action",
                                "not-authorized",
                                "invalid-input",
                                "unresolved-effect",
                                "decision-required",
                                "already-committed",
                                "precondition-failed",
                                "clarification-needed",
                                "provider-unreachable",
                                "deadline-passed",
                                "approval-required",
                                "approval-pending",
                            ],
                        ),
                        ("reason__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="effect_result_has_grounds",
            ),
        ),
    ]
