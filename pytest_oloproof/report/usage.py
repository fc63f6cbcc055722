"""What a run reused and what it paid for."""

from pytest_oloproof.model.run import Run


def cache_counts(run: Run) -> dict[str, dict[str, int]]:
    """Recorded outputs are neither hits nor misses."""
    results = [result for suite in run.suites for result in suite.results]
    origins = [result.origin for result in results]
    reused = sum(result.cached_judgments for result in results)
    judged = sum(len(result.judgments) for result in results)
    return {
        "execution": {"hit": origins.count("cached"), "miss": origins.count("called")},
        "judgment": {"hit": reused, "miss": judged - reused},
    }


def cache_text(run: Run) -> str:
    parts = (f"{kind} {n['hit']} hit/{n['miss']} miss" for kind, n in cache_counts(run).items())
    return f"Cache: {'; '.join(parts)}"


def spend_text(run: Run) -> str | None:
    calls, tokens, usd = run.spend[:3]
    if not tokens and not usd:
        return None
    return f"Spent: {calls:,} calls · {tokens:,} tokens" + (f" · ${usd:,.4f}" if usd else "")
