"""Migration state that renders only the model classes that an operation uses.

After each operation, Django renders every model that is related to the changed one. Nearly all of
ours are related, so that took most of a first start. This overrides undocumented methods of
`django.db.migrations.state`; tests/site/test_migration_state.py compares the SQL with Django's.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db.migrations import executor
from django.db.migrations.state import ModelState, ProjectState, StateApps
from django.db.models import Model

type _ModelKey = tuple[str, str]


class LazyApps(StateApps):
    """A registry that renders a model at its first lookup, with the models that it refers to."""

    def __init__(self, state: ProjectState) -> None:
        self._unrendered: dict[_ModelKey, ModelState] = {}
        super().__init__(state.real_apps, state.models)  # type: ignore[arg-type]

    def render_multiple(self, model_states: Iterable[ModelState]) -> None:
        self._unrendered |= {(state.app_label, state.name_lower): state for state in model_states}

    def replace_model_states(self, models: dict[_ModelKey, ModelState]) -> None:
        """Render the remaining models from `models`, which are copies of their states."""
        self._unrendered = {key: models.get(key, state) for key, state in self._unrendered.items()}

    def get_model(
        self, app_label: str, model_name: str | None = None, require_ready: bool = True
    ) -> type[Model]:
        if model_name is None:
            app_label, model_name = app_label.split(".")
        self._render_models([(app_label, model_name.lower())])
        return super().get_model(app_label, model_name, require_ready)

    @functools.cache  # noqa: B019  `clear_cache` clears it, as it does the base class's.
    def get_models(self, *args: Any, **options: Any) -> list[type[Model]]:
        """Render every model. Django calls this to find a model's reverse relations."""
        self._render_models(self._unrendered)
        return super().get_models(*args, **options)

    def _render_models(self, keys: Iterable[_ModelKey]) -> None:
        while states := [self._unrendered.pop(key) for key in [*keys] if key in self._unrendered]:
            super().render_multiple(states)
            keys = self._pending_operations  # The targets of unresolved relations.


class LazyProjectState(ProjectState):
    """A state that discards its registry at each change, so no rendered model is ever stale."""

    @functools.cached_property
    def apps(self) -> StateApps:
        return LazyApps(self)

    def clone(self) -> LazyProjectState:
        """Return a copy, which takes over the registry: this state is about to change."""
        models = {key: state.clone() for key, state in self.models.items()}
        copy = LazyProjectState(models, self.real_apps)
        if isinstance(apps := vars(self).pop("apps", None), LazyApps):
            apps.replace_model_states(models)
            copy.apps = apps
        return copy

    def __delattr__(self, name: str) -> None:
        """A backward migration deletes `apps`, which `clone` may already have taken."""
        vars(self).pop(name, None)

    def reload_model(self, *args: Any, **options: Any) -> None:
        self._discard_apps()

    def reload_models(self, *args: Any, **options: Any) -> None:
        self._discard_apps()

    def remove_model(self, app_label: str, model_name: str) -> None:
        self._discard_apps()
        super().remove_model(app_label, model_name)

    def clear_delayed_apps_cache(self) -> None:
        """Use Django's complete registry. It calls this before `RunPython` and `post_migrate`."""
        self.apps = StateApps(self.real_apps, self.models)  # type: ignore[arg-type]

    def _discard_apps(self) -> None:
        vars(self).pop("apps", None)


@contextmanager
def render_models_lazily() -> Iterator[None]:
    """Make `MigrationExecutor`, which has no option for it, use `LazyProjectState` in the block."""
    vars(executor)["ProjectState"] = LazyProjectState
    try:
        yield
    finally:
        vars(executor)["ProjectState"] = ProjectState
