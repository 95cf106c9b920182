"""Write one line about each cluster, different for any two clusters."""

from collections import Counter, defaultdict
from datetime import datetime

from ._effect_sizes import FeatureRanking, Finding

# Fits on one line of a printed DataFrame.
SUMMARY_FEATURE_COUNT = 3


def write_summaries(
    ranking: FeatureRanking, findings: list[list[Finding]]
) -> list[str]:
    """Return the largest effects of each cluster as text.

    Clusters with the same effects, in any order, are compared with each other.
    """
    phrases = [
        [_format_finding(f) for f in ranked if f.is_summary][:SUMMARY_FEATURE_COUNT]
        for ranked in findings
    ]
    groups = defaultdict(list)
    for cluster, each in enumerate(phrases):
        if findings[cluster]:
            groups[frozenset(each)].append(cluster)
    for group in groups.values():
        for cluster, other in zip(group, group[1:] + group[:1], strict=True):
            if cluster != other and (found := ranking.find_difference(cluster, other)):
                phrase = _format_comparison(found)
                phrases[cluster].append(f"{phrase} than cluster {other}")
    summaries = [", ".join(each) for each in phrases]
    counts = Counter(summaries)
    return [
        f"{summary} (cluster {cluster})".lstrip() if counts[summary] > 1 else summary
        for cluster, summary in enumerate(summaries)
    ]


def _format_finding(finding: Finding) -> str:
    name, is_higher = finding.feature, finding.effect_size > 0
    if finding.category is not None:
        return f"{name} {'=' if is_higher else '!='} {finding.category}"
    if finding.is_term and is_higher:
        return name
    if isinstance(finding.mean, datetime):
        return f"{'late' if is_higher else 'early'} {name}"
    return f"{'high' if is_higher else 'low'} {name}"


def _format_comparison(finding: Finding) -> str:
    name, is_higher = finding.feature, finding.effect_size > 0
    if finding.category is not None:
        return f"{name} = {finding.category} {'more' if is_higher else 'less'} often"
    if finding.is_term:
        return f"{name} {'more' if is_higher else 'less'} often"
    if isinstance(finding.mean, datetime):
        return f"{'later' if is_higher else 'earlier'} {name}"
    return f"{'higher' if is_higher else 'lower'} {name}"
