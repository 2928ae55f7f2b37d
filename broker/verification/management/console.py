"""Running a ledger verification in a terminal."""

from collections.abc import Callable

from django.core.management.base import OutputWrapper
from tqdm import tqdm

from broker.core.actors import Actor
from broker.core.integrity import Violation
from broker.portal.display import format_count
from broker.verification import services
from broker.verification.integrity import LedgerVerifier

BAR_FORMAT = "Verifying {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def run_verification(
    verifier: LedgerVerifier,
    stdout: OutputWrapper,
    on_violation: Callable[[Violation], object] = lambda _: None,
) -> int:
    """Run `verifier`, and print its violations, totals and notes. Return the violation count."""
    run = services.start_run(by=Actor.for_command())
    # With `disable=None`, the bar is drawn only on a terminal.
    with tqdm(total=1000, bar_format=BAR_FORMAT, disable=None, leave=False) as bar:

        def print_violation(violation: Violation) -> None:
            on_violation(violation)
            with bar.external_write_mode():
                stdout.write(str(violation))

        services.execute_run(
            run,
            verifier,
            on_violation=print_violation,
            on_progress=lambda fraction: bar.update(1000 * fraction - bar.n),
        )
    stdout.write("Checked " + ", ".join(_format_count(*pair) for pair in run.checked) + ".")
    for note in run.notes:
        stdout.write(f"Note: {note}")
    if run.flaw_count:
        stdout.write(f"The ledger is damaged: {format_count(run.flaw_count, 'flaw')}.")
    return run.flaw_count


def _format_count(plural_noun: str, count: int) -> str:
    return format_count(
        count, plural_noun.replace("entries", "entry").removesuffix("s"), plural_noun
    )
