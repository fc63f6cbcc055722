"""What a run reused and what it paid for."""

from pytest_oloproof.errors import listing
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
        "requests": {"hit": run.spend.requests_replayed, "miss": run.spend.requests_sent},
    }


def usage_lines(run: Run) -> list[str]:
    """The summary's lines on spending and reuse, less those that have nothing to say."""
    return list(filter(None, [_spend_text(run), _requests_text(run), _cache_text(run)]))


def _spend_text(run: Run) -> str | None:
    spend = run.spend
    if not spend.tokens and not spend.usd:
        return None
    text = f"Spent: {spend.calls:,} call{'s' * (spend.calls != 1)} · {spend.tokens:,} tokens"
    if not spend.usd:
        return text
    partial = f" (partial: no price for {listing(spend.unpriced)})" if spend.unpriced else ""
    return f"{text} · ${spend.usd:,.4f}{partial}"


def _requests_text(run: Run) -> str | None:
    replayed, sent = run.spend.requests_replayed, run.spend.requests_sent
    return f"Model requests: {replayed:,} replayed, {sent:,} sent" if replayed or sent else None


def _cache_text(run: Run) -> str | None:
    counts = cache_counts(run)
    del counts["requests"]  # they have a line of their own
    if not any(each["hit"] for each in counts.values()):
        return None
    return "Cache: " + "; ".join(f"{k} {n['hit']} hit/{n['miss']} miss" for k, n in counts.items())
