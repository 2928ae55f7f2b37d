import pkgutil
from importlib import import_module
from importlib.util import find_spec

from django.apps import apps

PROJECT_PACKAGES = ("broker", "outcomes", "reconciliation")


def load_admin_modules() -> None:
    """Import the `admin` module or package of the portal and of each of the project's apps.

    Django's autodiscovery would also register libraries' editable pages, and would run in every
    process. This runs only in one that serves a page.
    """
    names = [config.name for config in reversed(list(apps.get_app_configs()))]
    for name in ["broker.portal", *names]:
        if name.startswith(PROJECT_PACKAGES) and find_spec(f"{name}.admin"):
            package = import_module(f"{name}.admin")
            for module in pkgutil.iter_modules(getattr(package, "__path__", []), f"{name}.admin."):
                import_module(module.name)
