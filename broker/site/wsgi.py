import os
from wsgiref.types import WSGIApplication

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "broker.site.settings")
_django = get_wsgi_application()

# These imports require `django.setup()`, which the call above runs.
from broker.core.jobs import position_events, start_polling_thread  # noqa: E402
from broker.core.log_formatting import configure_process_logging  # noqa: E402
from broker.core.processes import exit_with_parent  # noqa: E402
from broker.core.startup import worker_started  # noqa: E402
from broker.site import garbage_collection  # noqa: E402
from broker.site.monitoring.middleware import MonitoringMiddleware  # noqa: E402
from broker.site.server.cpu_affinity import assign_cpu_affinity  # noqa: E402
from broker.site.server.gateway import install_gateway  # noqa: E402
from broker.site.server.huge_pages import schedule_memory_collapse  # noqa: E402
from broker.site.server.load_shedding import LoadSheddingMiddleware  # noqa: E402
from broker.site.server.routing import Router  # noqa: E402
from broker.site.server.shutdown import end_waits_on_shutdown  # noqa: E402

application = MonitoringMiddleware(LoadSheddingMiddleware(Router(_django)))


def start_worker() -> WSGIApplication:
    """Initialize one of `serve`'s worker processes, and return the WSGI application."""
    configure_process_logging()
    assign_cpu_affinity()
    exit_with_parent()
    install_gateway()
    end_waits_on_shutdown()
    # Otherwise, with no job runner, the feed's next reader would position the whole backlog.
    start_polling_thread(position_events, seconds=1)
    worker_started.send(None)
    garbage_collection.tune_garbage_collector()
    schedule_memory_collapse()
    return application
