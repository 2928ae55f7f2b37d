"""The product's settings, with the demo's banner in the portal."""

from broker.site.settings import *  # noqa: F403
from broker.site.settings import LOGGING, OAUTH2_PROVIDER

ROOT_URLCONF = "broker.site.demo.urls"
# The printed access token must stay valid for as long as the demo is likely to run.
OAUTH2_PROVIDER["ACCESS_TOKEN_EXPIRE_SECONDS"] = 30 * 24 * 3600
# Its passwords are long and random, like client secrets, so a slow hash would only slow the start.
PASSWORD_HASHERS = ["broker.api.oauth.ClientSecretHasher"]
# The sample data has deliberate failures, whose warnings would hide the printed credentials.
LOGGING["root"] = {"handlers": ["stderr"], "level": "ERROR"}
