from django.db import models
from django.db.models import Q

from broker.core.models.audit import AuditEntry


class Deployment(models.Model):
    """The singleton row that binds this database to its secret key."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    secret_key_check = models.TextField()

    class Meta:
        db_table = "deployment"  # A view: see `db.version_fence`.
        constraints = [models.CheckConstraint(condition=Q(id=1), name="deployment_is_single")]


class Heartbeat(models.Model):
    """The time of a background job's last successful run, on any machine."""

    name = models.TextField(primary_key=True)
    at = models.DateTimeField()

    class Meta:
        db_table = "heartbeat"


class Suspension(models.Model):
    """Present from a restore until `resume`. See `broker.core.suspension`."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")

    class Meta:
        db_table = "suspension"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="suspension_is_single")]
