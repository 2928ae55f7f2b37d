"""localstripe on an inherited socket. Its own command binds all interfaces, and saves to /tmp."""

import socket
import sys

from aiohttp import web
from localstripe.resources import Store
from localstripe.server import app

if __name__ == "__main__":
    Store.dump_to_disk = lambda _store: None
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
