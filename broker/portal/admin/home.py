"""The home page: work that awaits staff. Each app adds tiles and panels through hooks."""

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from broker.core.job_health import JobStatus, read_job_statuses
from broker.core.jobs import is_job_runner_alive
from broker.core.models import Organization
from broker.portal import hooks
from broker.portal.admin.setup_guide import build_guide
from broker.portal.display import format_duration
from broker.portal.roles import ADMINISTRATOR, ALL_ROLES, has_role
from broker.portal.site import MenuItem, portal, render_page


@portal.register_page("", name="index", roles=ALL_ROLES, menu_item=MenuItem("", "Home", "home", 0))
def home_view(request: HttpRequest) -> HttpResponse:
    tiles = hooks.home_tiles.collect(request)
    return render_page(
        request,
        "portal/home.html",
        title="What needs a person",
        guide=build_guide() if has_role(request, ADMINISTRATOR) else None,
        notices=hooks.home_banners.collect(request),
        tiles=[tile for tile in tiles if tile.count],
        zero_tiles=[tile for tile in tiles if not tile.count],
        panels=hooks.home_panels.collect(request),
    )


@hooks.home_banners.register(order=60)
def get_onboarding_banner(request: HttpRequest) -> hooks.Banner | None:
    if has_role(request, ADMINISTRATOR) or Organization.objects.exists():
        return None
    return hooks.Banner("There are no partners yet. An administrator adds them.", "info")


@hooks.banners.register(order=0)
def get_jobs_banner(request: HttpRequest) -> hooks.Banner | None:
    if not is_job_runner_alive():
        return hooks.Banner(
            "The background jobs have stopped. Bulk verification, alerts, webhooks, disposals and "
            "checkpoints wait until an operator starts them again.",
            tone="bad",
        )
    sentences = [_describe_late_job(status) for status in read_job_statuses() if status.is_late]
    if not sentences:
        return None
    return hooks.Banner(" ".join([*sentences, "Ask an operator to read the log."]), tone="bad")


def _describe_late_job(status: JobStatus) -> str:
    history = "has never succeeded"
    if status.last_success_at:
        history = f"last succeeded {format_duration(timezone.now() - status.last_success_at)} ago"
    label = status.job.name.replace("_", " ")
    return f"{status.job.impact} The background job “{label}” {history}.".lstrip()
