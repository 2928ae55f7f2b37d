"""A script that runs `manage.py` in a forked child, once for each JSON request on standard input.

It imports the modules that need no settings once, which is most of a command's start-up. Each child
loads its own settings, models and actions file. A child's `serve` forks its worker too. Tests of
supervision or of several workers, the demo and the drill start interpreters instead.
"""

import gc
import importlib
import json
import os
import resource
import runpy
import sys
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import AppRegistryNotReady, ImproperlyConfigured
from granian.server.mp import WorkerProcess

PRELOADED_MODULES = """
    broker.checkpoints.jose broker.core.schemas broker.site.cli broker.site.postgres.cluster
    broker.site.server.supervisor croniter cryptography.fernet cryptography.x509
    django.contrib.admin
    django.contrib.postgres.apps django.contrib.postgres.fields django.core.handlers.asgi
    django.core.management.commands.migrate django.core.wsgi django.db.backends.postgresql.base
    django.views.generic django_filters fido2.server httpcore httpx joserfc.jws jsonschema
    jwcrypto.jwt oauth2_provider.validators oauthlib.oauth2 oauthlib.openid orjson procrastinate
    psycopg_pool pygments.formatters.html pygments.lexers.special requests rest_framework.compat
    whitenoise.middleware wsgiref.simple_server
"""
PRELOADED_DIRECTORIES = """
    broker/*/migrations broker/*/rules outcomes/migrations outcomes/rules/**
    reconciliation/**/migrations
    reconciliation/outbound reconciliation/rules/** reconciliation/specs
"""


def preload_modules():
    """Import each listed module, except one that turns out to need settings or models."""
    names = PRELOADED_MODULES.split()
    for directory in PRELOADED_DIRECTORIES.split():
        paths = sorted(Path().glob(f"{directory}/[!_]*.py"))
        names += [".".join(path.with_suffix("").parts) for path in paths]
    # On import, it reads a variable that `serve` sets. None makes the import fail.
    sys.modules["prometheus_client"] = None
    for name in names:
        with suppress(ImproperlyConfigured, AppRegistryNotReady, ImportError):
            importlib.import_module(name)
    del sys.modules["prometheus_client"]


def serve_requests():
    """Answer each request with one line. Returns the request in a child; exits at end of input.

    The answer to `{"poll": pid}` is that child's exit status, or null while it runs. Any other
    request holds the arguments of `run_script`, and its answer is the child's pid.
    """
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif (answer := fork_session_leader()) == 0:
            return request
        print(json.dumps(answer), flush=True)
    sys.exit()


def fork_session_leader():
    """Like `os.fork`, but the parent returns only when the child has its own process group."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        os.setsid()
    os.close(writer)
    os.read(reader, 1)  # End of file, once both processes have closed `writer`.
    os.close(reader)
    return pid


def run_script(*, argv, environment, directory, output_paths, open_file_limits):
    """Run `argv`, a script or `-c SOURCE`, with `output_paths` as standard output and error."""
    for descriptor, path in enumerate([os.devnull, *output_paths]):
        with Path(path).open("a+b") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    resource.setrlimit(resource.RLIMIT_NOFILE, open_file_limits)
    if argv[0] == "-c":
        exec(argv[1], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = argv, str(Path(argv[0]).parent)
        runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    WorkerProcess._spawn_method = "fork"
    gc.disable()
    preload_modules()
    gc.freeze()
    gc.enable()
    run_script(**serve_requests())
