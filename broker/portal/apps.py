from django.contrib.admin.apps import SimpleAdminConfig


class PortalConfig(SimpleAdminConfig):
    """Django's admin with no autodiscovery, which would let libraries add editable pages."""

    default_site = "broker.portal.site.PortalSite"
