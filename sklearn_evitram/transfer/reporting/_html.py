"""Render a description of clusters as an HTML page.

The page is built as an element tree, whose serializer escapes all text.
"""

from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from ..._utils.cluster_map import NO_LABEL_COLOR, assign_colors, find_anchors
from ..._utils.formatting import format_value
from ._description import Description
from ._effect_sizes import Finding

# The map's coordinates are integers up to this, inside a margin.
MAP_SIZE, MAP_MARGIN = 1000, 30
# With up to this many clusters, the list has room for the largest one's details.
MAX_EXPANDED_COUNT = 3
# In characters; this bounds the size of the page.
MAX_TEXT_LENGTH = 300
STABILITY_NOTE = (
    "Stability is a cluster's expected overlap with its best match in a fit with "
    "another seed, from 0 to 1."
)
CONTENT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


def _make(selector: str, *children: Any, **attributes: Any) -> Element:
    """Return the element "tag.class". A child that is not an element is text."""
    tag, _, class_name = selector.partition(".")
    attributes["class"] = class_name or None
    element = Element(
        tag,
        {k.replace("_", "-"): str(v) for k, v in attributes.items() if v is not None},
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + str(child)
        else:
            element.text = (element.text or "") + str(child)
    return element


def _truncate(value: Any) -> str:
    text = str(value)
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}\u2026"


def _make_table(header: list[Any], rows: list[list[Any]]) -> Element:
    lines = [_make("tr", *(_make("td", cell) for cell in row)) for row in rows]
    header_line = _make("tr", *(_make("th", name) for name in header))
    return _make("div.table", _make("table", header_line, *lines))


def _make_bar(fraction: float, *text: Any) -> Element:
    bar = _make("i", style=f"width:{np.clip(fraction, 0, 1):.0%}")
    return _make("span.meter", _make("span", *text), _make("span.bar", bar))


def _format_share(fraction: float) -> str:
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 else f"{fraction:.0%}"


def render_page(
    title: str, description: Description, points: np.ndarray, labels: np.ndarray
) -> str:
    """Return the page in ASCII; `points` are map positions of rows with `labels`."""
    sizes, n_samples = description.columns["size"], description.n_samples
    # The longer side is vertical, as in the map's panel. The y axis of SVG points down.
    points = points[:, np.argsort(np.ptp(points, axis=0))]
    points = (points - points.min(axis=0)) * [1, -1]
    points *= MAP_SIZE / (np.abs(points).max() or 1)
    anchors = find_anchors(points, labels, len(sizes))
    colors = assign_colors(anchors)
    stability = description.clusterer.cluster_stability_
    stability = None if np.isnan(stability).any() else stability
    facts = [f"{n_samples:,} rows", f"{len(sizes):,} cluster{'s' * (len(sizes) != 1)}"]
    if n_samples > sum(sizes):
        facts.append(f"{n_samples - sum(sizes):,} rows in no cluster")
    caption = "Similar rows are close. The gaps between clusters are exaggerated."
    if len(points) < n_samples:
        caption += f" The map shows a sample of {len(points):,} rows."
    map_section = _make(
        "section.map",
        _render_map(points, labels, anchors, colors),
        _make("p.status", "Select a cluster on the map or in the list."),
        _make("p.note", caption),
    )
    sort_keys = {"cluster": "#", "size": "Rows"}
    sort_keys |= {} if stability is None else {"stability": "Stability"}
    first, *others = (
        _make("button", name, data_key=key, title=f"Sort by {key}")
        for key, name in sort_keys.items()
    )
    search = _make("input", type="search", placeholder="Filter", aria_label="Filter")
    items = [
        _render_cluster(description, cluster, colors[cluster], stability)
        for cluster in np.argsort(np.negative(sizes), kind="stable").tolist()
    ]
    if len(items) <= MAX_EXPANDED_COUNT:
        items[0].set("open", "")
    list_section = _make(
        "section.list", _make("div.row", first, search, *others), _make("div", *items)
    )
    notes = [] if stability is None else [STABILITY_NOTE]
    if description.is_other_evidence and any(description.columns["evidence"]):
        notes.append("The values of the evidence are those of the training rows.")
    assets = files(__package__)
    head = _make(
        "head",
        _make("meta", charset="utf-8"),
        _make("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        _make("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _make("title", title),
        _make("style", (assets / "report.css").read_text()),
    )
    body = _make(
        "body",
        _make("header", _make("h1", title), _make("p", " \u00b7 ".join(facts))),
        _make("main", map_section, list_section, *_render_sources(description)),
        _make("footer.note", " ".join(notes)),
        _make("script", (assets / "report.js").read_text()),
    )
    page = tostring(_make("html", head, body, lang="en"), "us-ascii", "html")
    return f"<!DOCTYPE html>\n{page.decode()}"


def _render_map(
    points: np.ndarray, labels: np.ndarray, anchors: np.ndarray, colors: list[str]
) -> Element:
    paths, numbers = [], []
    for label in np.unique(labels).tolist():
        # A segment of length 0 with round caps is a dot.
        dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in points[labels == label])
        if label < 0:
            paths.append(_make("path", d=dots, stroke=NO_LABEL_COLOR))
            continue
        paths.append(_make("path", d=dots, stroke=colors[label], data_cluster=label))
        x, y = anchors[label].round()
        numbers.append(_make("text", label, x=x, y=y, data_cluster=label))
    box = [*points.min(axis=0) - MAP_MARGIN, *np.ptp(points, axis=0) + 2 * MAP_MARGIN]
    return _make(
        "svg",
        *paths,
        *numbers,
        viewBox=" ".join(f"{value:.0f}" for value in box),
        stroke_width=f"{np.clip(460 / len(points) ** 0.5, 6, 18):.0f}",
        font_size=f"{np.clip(170 / len(colors) ** 0.5, 15, 36):.0f}",
        role="img",
        aria_label="Map of the clusters",
    )


def _render_cluster(
    description: Description, cluster: int, color: str, stability: Any
) -> Element:
    entry = {key: values[cluster] for key, values in description.columns.items()}
    size, sizes = entry["size"], description.columns["size"]
    name = _make("span.name", _truncate(entry["summary"]) or "All rows")
    if "label" in entry:
        is_known = entry["label"] is not None
        label = (
            _make("b", _truncate(entry["label"])) if is_known else _make("em", "new")
        )
        name = _make("span.name", label, " ", _truncate(entry["summary"]))
    name.extend(_render_outcomes(description, cluster) if size else [])
    share = _make("small", _format_share(size / description.n_samples))
    cells = [_make("span.number", cluster), name]
    cells.append(_make_bar(size / max(*sizes, 1), f"{size:,} ", share))
    if stability is not None:
        cells.append(_make_bar(stability[cluster], f"{stability[cluster]:.2f}"))

    findings, parts = description.findings[cluster], []
    if findings:
        header = ["Phrase" if "examples" in entry else "Feature"]
        header += ["In this cluster", "In other rows"]
        parts.append(_make_table(header, [_render_finding(f) for f in findings]))
    if size:
        parts.append(_make("h3", "Typical rows"))
    if "examples" in entry:
        parts += [_make("blockquote", _truncate(text)) for text in entry["examples"]]
    elif size:
        pairs = zip(
            entry["typical_rows"], description.get_examples(cluster), strict=True
        )
        rows = [
            [row, *(_truncate(format_value(v)) for v in each)] for row, each in pairs
        ]
        parts.append(_make_table(["Row", *map(_truncate, entry["features"])], rows))
    if entry["evidence"] and size:
        parts.append(_make("h3", "Evidence"))
        parts += [_render_composition(*item) for item in entry["evidence"].items()]
    return _make(
        "details",
        _make("summary.row", *cells),
        _make("div.body", *parts),
        style=f"--color:{color}",
        data_cluster=cluster,
        data_size=size,
        data_stability=None if stability is None else f"{stability[cluster]:.3f}",
    )


def _render_outcomes(description: Description, cluster: int) -> Iterator[Element]:
    """Yield each outcome's mean, or the share of its rarer value if it has two."""
    report, columns = description.clusterer.evidence_report_, description.columns
    for source, role in zip(report["source"], report["role"], strict=True):
        composition = columns["evidence"][cluster].get(source)
        if role != "outcome" or composition in (None, {}):
            continue
        if isinstance(composition, dict):
            totals: Counter[Any] = Counter()
            for size, each in zip(columns["size"], columns["evidence"], strict=True):
                totals.update({key: size * v for key, v in each[source].items()})
            key = (
                totals.most_common()[1][0]
                if len(totals) == 2
                else next(iter(composition))
            )
            source, value = f"{source} = {key}", _format_share(composition.get(key, 0))
        else:
            value = format_value(composition)
        yield _make("span.outcome", f"{_truncate(source)}: ", _make("b", value))


def _render_finding(finding: Finding) -> list[Any]:
    name, means = _truncate(finding.feature), (finding.mean, finding.other_mean)
    if finding.category is not None:
        name += f" = {_truncate(finding.category)}"
    if not finding.is_fraction:
        arrow = {1: "\u25b2 ", -1: "\u25bc "}.get(np.sign(finding.effect_size), "")
        mean = _make("span", _make("span.arrow", arrow), format_value(means[0]))
        return [name, mean, format_value(means[1])]
    return [
        name,
        *("" if np.isnan(m) else _make_bar(m, _format_share(m)) for m in means),
    ]


def _render_composition(source: str, composition: Any) -> Element:
    if isinstance(composition, dict):
        values = [
            _make(
                "span.tag", f"{_truncate(category)} ", _make("b", _format_share(share))
            )
            for category, share in composition.items()
        ]
    else:
        values = [_make("span.tag", "mean ", _make("b", format_value(composition)))]
    return _make(
        "p",
        _make("span.source", _truncate(source)),
        *values,
        "" if values else "unknown",
    )


def _render_sources(description: Description) -> list[Element]:
    report = description.clusterer.evidence_report_
    keys = ("source", "role", "rows_known", "kept", "reason", "influence")
    rows = [
        [
            _make("b", _truncate(source)),
            role,
            f"{count:,}",
            _make(
                "span",
                _make("span.used", "used")
                if is_kept
                else _make("span.tag", "left out"),
                reason,
            ),
            "" if np.isnan(influence) else _format_share(influence),
        ]
        for source, role, count, is_kept, reason, influence in zip(
            *(report[key] for key in keys), strict=True
        )
    ]
    table = _make_table(["Source", "Role", "Rows known", "Result", "Rows moved"], rows)
    heading = _make("h2", "What the evidence did")
    return [_make("section.sources", heading, table)] if rows else []
