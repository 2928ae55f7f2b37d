import asyncio
from subprocess import CalledProcessError

from django.db.models.functions import Now
from procrastinate import RetryStrategy
from procrastinate.contrib.django import app

from broker.core.jobs import register_periodic_task
from broker.core.processes import start_command
from broker.verification import services
from broker.verification.models import Verification
from broker.verification.selectors import SCHEDULER, is_verification_due


@app.task(name=services.TASK_NAME, retry=RetryStrategy(linear_wait=5))
async def verify_ledger(run_id: str) -> None:
    """Execute run `run_id` in a child process, so it cannot delay webhooks and checkpoints."""
    process = start_command("verify_ledger", "--run", run_id)
    try:
        while (exit_code := process.poll()) is None:
            await asyncio.sleep(0.2)
    finally:
        process.kill()
        process.wait()
    if exit_code:
        raise CalledProcessError(exit_code, "verify_ledger")


@register_periodic_task
def give_up_silent_verifications() -> None:
    Verification.objects.filter(
        state=Verification.State.RUNNING, heard_at__lt=Now() - Verification.SILENCE
    ).update(state=Verification.State.INTERRUPTED)


@register_periodic_task
def schedule_ledger_verification() -> None:
    if is_verification_due():
        services.enqueue_run(by=SCHEDULER)
