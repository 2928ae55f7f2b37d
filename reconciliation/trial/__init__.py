"""`try_action`: runs an action's reads and reports on them. It dispatches and stores nothing."""
