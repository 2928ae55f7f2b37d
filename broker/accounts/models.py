from django.conf import settings
from django.db import models


class CacheEntry(models.Model):
    """Django's database cache, which shares failed attempts and used codes between processes."""

    cache_key = models.CharField(primary_key=True, max_length=255)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)

    class Meta:
        db_table = "sign_in_cache"


class EntraIdentity(models.Model):
    """The Entra ID user that an administrator has named for a member, by its immutable `oid`."""

    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.PROTECT, primary_key=True, related_name="entra_identity"
    )
    object_id = models.UUIDField(unique=True)

    class Meta:
        db_table = "sign_in_entra_identity"
