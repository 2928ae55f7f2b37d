"""Staff accounts and sign-in: django-allauth, with rate limits, TOTP and OpenID Connect."""
