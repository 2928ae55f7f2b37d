"""Django's settings. Operators change them through the environment; see docs/operations.md."""

from pathlib import Path

from django.utils.csp import CSP

from broker.core.schema_version import build_application_name
from broker.site import environment, key_files
from broker.site.postgres import cluster

_PACKAGE = Path(__file__).resolve().parent.parent

BROKER_DATA_DIR = environment.make_private_directory(environment.get_data_directory())
BROKER_ACTIONS = environment.get_string("BROKER_ACTIONS")
BROKER_RACE_WINDOW = environment.get_number("BROKER_RACE_WINDOW", 30)
BROKER_RATE_LIMIT = environment.get_number("BROKER_RATE_LIMIT", 2000)
BROKER_LOG_REQUESTS = environment.get_number("BROKER_LOG_REQUESTS", 1)
BROKER_WEBHOOK_ALLOW = environment.get_networks("BROKER_WEBHOOK_ALLOW")
BROKER_SIGNING_KEY = key_files.load_or_create_key("BROKER_SIGNING_KEY", BROKER_DATA_DIR)
BROKER_CHECKPOINT_DESTINATION = environment.get_directory_or_url("BROKER_CHECKPOINT_DESTINATION")
BROKER_CHECKPOINT_TOKEN = environment.get_bearer_token("BROKER_CHECKPOINT_TOKEN")
BROKER_CHECKPOINT_INTERVAL = environment.get_number("BROKER_CHECKPOINT_INTERVAL", 300)
SECRET_KEY = key_files.load_or_create_key("BROKER_SECRET_KEY", BROKER_DATA_DIR)
DEBUG = False

# Each server process has many threads and few connections; see docs/architecture.md.
BROKER_THREADS = 448  # 192 requests at work, 192 that wait, and 64 for those that are not counted.
BROKER_MAX_REQUESTS = 128  # For one organization. The total is 1.5 times this.
BROKER_MAX_WAITS = 100  # Of those, the requests that wait for a result or an event.

_public_url = environment.get_public_url()
BROKER_PUBLIC_URL = _public_url.geturl() if _public_url else None
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if _public_url:
    ALLOWED_HOSTS.append(str(_public_url.hostname))
    CSRF_TRUSTED_ORIGINS = [_public_url.geturl()]
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

_database_url = environment.get_string("DATABASE_URL")
BROKER_PRIVATE_DATABASE = _database_url is None
_database = environment.parse_database_url(
    _database_url or cluster.Cluster(BROKER_DATA_DIR).conninfo
)
_database["OPTIONS"] = {
    "connect_timeout": 5,
    # Detect an unreachable server within seconds, as after a failover.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    **_database["OPTIONS"],
    "application_name": build_application_name(_database["OPTIONS"].get("application_name", "")),
    "pool": {"min_size": 1, "max_size": 12, "timeout": 5, "reconnect_timeout": 3},
}
DATABASES = {"default": {"ENGINE": "broker.site.postgres", **_database}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "broker.site",
    "broker.verification",
    "broker.retention",
    "broker.search",
    "reconciliation",
    "reconciliation.support",
    "outcomes",
    "broker.webhooks",
    "broker.accounts",
    "broker.checkpoints",
    "broker.core",
    "broker.portal.apps.PortalConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "drf_spectacular_sidecar",
    "oauth2_provider",
    "procrastinate.contrib.django",
]
MIDDLEWARE = [
    # For pages only: API requests do not pass through here.
    "broker.site.server.routing.route_label_middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "broker.portal.middleware.PortalMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "broker.site.server.load_shedding.page_admission_middleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "broker.accounts.middleware.RequireSecondFactor",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "connect-src": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
    "form-action": [CSP.SELF],
}
ROOT_URLCONF = "broker.site.urls"

# The wheel carries the checkout's templates inside the package.
_TEMPLATES = _PACKAGE / "templates"
if not _TEMPLATES.is_dir():
    _TEMPLATES = _PACKAGE.parent / "templates"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_TEMPLATES],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "libraries": {"portal": "broker.portal.templatetags.portal"},
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_TEMPLATES / "static"]
WHITENOISE_USE_FINDERS = True

BROKER_VERIFY_RATE = environment.get_number("BROKER_VERIFY_RATE", 20)
BROKER_ALERT_WEBHOOK = environment.get_secure_url("BROKER_ALERT_WEBHOOK")
BROKER_ALERT_FORMAT = environment.get_choice(
    "BROKER_ALERT_FORMAT", ("slack", "teams", "discord", "generic")
)
BROKER_ALERT_EMAIL = environment.get_email_addresses("BROKER_ALERT_EMAIL")
if BROKER_ALERT_EMAIL:
    MAILERS = {"default": {"OPTIONS": environment.get_smtp_options() | {"timeout": 10}}}
    DEFAULT_FROM_EMAIL = (
        environment.get_email_addresses("BROKER_ALERT_FROM") or BROKER_ALERT_EMAIL
    )[0]

TIME_ZONE = "UTC"
USE_I18N = False

PASSWORD_HASHERS = [
    "django.contrib.auth.hashers.PBKDF2PasswordHasher",
    "broker.api.oauth.ClientSecretHasher",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator", "OPTIONS": options}
    for name, options in {"MinimumLength": {"min_length": 12}, "CommonPassword": {}}.items()
]
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "/admin/login/"
LOGIN_REDIRECT_URL = "/admin/"
SESSION_COOKIE_AGE = 12 * 3600
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "sign_in_cache",
        # Culling would delete counts of failed attempts. A job deletes expired entries.
        "OPTIONS": {"MAX_ENTRIES": 1_000_000},
    }
}
ALLAUTH_TRUSTED_PROXY_COUNT = int(
    environment.get_number("BROKER_PROXY_COUNT", 1 if _public_url else 0)
)
ACCOUNT_ADAPTER = "broker.accounts.adapters.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_REAUTHENTICATION_METHODS = ["password"]
ACCOUNT_SESSION_REMEMBER = True
MFA_ADAPTER = "broker.accounts.adapters.SecondFactorAdapter"
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_FORMS = {"authenticate": "broker.accounts.forms.SecondFactorForm"}
MFA_RECOVERY_CODE_DIGITS = 12  # Codes derive from a seed, so a change invalidates them all.
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_ISSUER = "Outcome Broker"
MFA_TOTP_TOLERANCE = 1
BROKER_OIDC = environment.get_oidc_provider()
if BROKER_OIDC:
    INSTALLED_APPS += ["allauth.socialaccount", "allauth.socialaccount.providers.openid_connect"]
    SOCIALACCOUNT_ADAPTER = "broker.accounts.oidc.StaffOnlyAdapter"
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [BROKER_OIDC]}}

OAUTH2_PROVIDER_APPLICATION_MODEL = "oauth2_provider.Application"
OAUTH2_PROVIDER = {
    "ACCESS_TOKEN_EXPIRE_SECONDS": 3600,
    "CLIENT_SECRET_HASHER": "client_sha256",
    "OAUTH2_VALIDATOR_CLASS": "broker.api.oauth.ClientValidator",
    "SCOPES_BACKEND_CLASS": "broker.api.oauth.ClientScopes",
    "ALLOWED_REDIRECT_URI_SCHEMES": ["https"],
    "REFRESH_TOKEN_REUSE_PROTECTION": True,
    **{
        f"COMPLIANT_BCP_RFC9700_{practice}": True
        for practice in (
            "ACCESS_TOKEN_TRANSPORT",
            "AUTHZ_RESPONSE_ISS",
            "IMPLICIT_GRANT",
            "PASSWORD_GRANT",
            "PKCE_METHOD",
            "PKCE_REQUIRED",
            "REDIRECT_URI_MATCHING",
            "REDIRECT_URI_SCHEME",
            "REFRESH_TOKEN",
            "TOKEN_STORAGE",
        )
    },
}
REST_FRAMEWORK: dict[str, object] = {
    "UNAUTHENTICATED_USER": None,
    "EXCEPTION_HANDLER": "broker.api.exception_handler.build_error_response",
}
PROCRASTINATE_AUTODISCOVER_MODULE_NAME = "jobs"

# `django.setup()` leaves a host program's logging alone. The broker's own processes apply LOGGING
# through `log_formatting.configure_process_logging`.
LOGGING_CONFIG: str | None = None
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "broker.core.log_formatting.JsonFormatter"}},
    "filters": {"failures": {"()": "broker.core.log_formatting.ExceptionOnlyFilter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "psycopg.pool": {"level": "ERROR"},
        "django": {"handlers": [], "level": "WARNING"},
        # Each 4xx response is in the request log already, and Django's line would quote its path.
        "django.request": {"filters": ["failures"]},
    },
}
