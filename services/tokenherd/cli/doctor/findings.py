"""What a check found, and how that is printed."""

from collections import Counter
from enum import StrEnum

from msgspec import Struct

from tokenherd.cli.options import Format
from tokenherd.cli.output import Styled, column_widths, print_data, print_line, print_row

CHECKS = ("cluster", "crd", "guard", "rights", "nats", "services", "clusters", "clocks", "tokens", "trial")
_SKEW_WARNING, _SKEW_FAILURE = 5, 60  # The API server gives a token a minute of leeway.


class State(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class Finding(Struct, frozen=True):
    check: str
    state: State
    message: str
    fix: str = ""


_STYLES = {State.OK: "green", State.WARNING: "yellow", State.FAILED: "bold red", State.SKIPPED: "dim"}


def skipped(check: str, why: str) -> Finding:
    """For lack of rights."""
    return Finding(check, State.SKIPPED, why, "Have an administrator run this check.")


def clock_finding(whose: str, ahead: float) -> Finding:
    """`ahead` is in seconds, against the local API server."""
    if abs(ahead) <= _SKEW_WARNING:
        return Finding("clocks", State.OK, f"{whose} is within {_SKEW_WARNING} s of the API server.")
    return Finding(
        "clocks",
        State.FAILED if abs(ahead) > _SKEW_FAILURE else State.WARNING,
        f"{whose} is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the API server.",
        "Turn on time synchronisation (NTP) on both machines.",
    )


def print_findings(findings: list[Finding], output: Format) -> None:
    findings = sorted(findings, key=lambda each: CHECKS.index(each.check))
    if output.is_data:
        print_data(findings, output)
        return
    widths = column_widths((each.state, each.check) for each in findings)
    for each in findings:
        print_row((Styled(each.state, _STYLES[each.state]), each.check, each.message), widths)
        if each.fix:
            print_row(("", "", Styled(f"Fix: {each.fix}", "bold")), widths)
    counts = Counter(each.state for each in findings)
    print_line()
    print_line(", ".join(f"{counts[state]} {state}" for state in State if counts[state]) + ".")
