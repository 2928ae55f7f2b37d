from reconciliation.plugins import Permission, Request


class NoTrainees:
    """The sample actions' policy: denies any request made on behalf of a trainee."""

    def decide(self, request: Request) -> Permission:
        in_training = (request.on_behalf_of or "").startswith("trainee-")
        return Permission.DENY if in_training else Permission.ALLOW
