"""The figures as tables and a chart."""

WORKLOADS = {"addon": "add-ons", "managedtoken": "ManagedTokens"}
CONTENDERS = {"floor": "#9aa5b1", "kopf": "#9aa5b1", "tokenherd": "#2f6fb7"}


def as_markdown(figures):
    return "\n\n".join(map(_table, (_goals(figures), _contenders(figures), _parts(figures))))


def _goals(figures):
    floor, kopf, ours = (figures[f"addon {name}"] for name in CONTENDERS)
    large, sizes = figures["large"], f"{figures['size']:,} owners against {figures['small']:,}"
    rows = [
        ("rate, as a share of the floor", ours["rate"] / floor["rate"], ">=", 0.55),
        ("API calls for a new add-on", ours["calls"], "<=", 5),
        ("writes after a restart of everything", ours["writes_after_a_restart"], "<=", 0),
        ("repair when idle, p50, against kopf's", ours["p50_ms"] / kopf["p50_ms"], "<=", 1.5),
        ("repair behind 5,000 owners, p95, in s", large["behind_a_backlog"]["p95_ms"] / 1000, "<=", 1),
        (f"rate at {sizes}", large["rate"] / ours["rate"], ">=", 0.8),
        (
            f"reconciler's peak RSS at {sizes}",
            large["rss"]["reconciler"] / ours["rss"]["reconciler"],
            "<=",
            1.25,
        ),
        *(
            (f"{name}'s peak RSS at {figures['size']:,}, in MB", rss, "<=", 200)
            for name, rss in large["rss"].items()
        ),
    ]
    yield "add-ons", "measured", "goal", "met"
    for label, value, sign, goal in rows:
        met = round(value, 2) >= goal if sign == ">=" else round(value, 2) <= goal
        yield label, f"{value:.3g}", f"{sign} {goal}", "yes" if met else "**no**"


def _contenders(figures):
    yield f"{figures['small']:,} owners", "a second", "of the floor", "repair p50", "p95"
    for workload, label in WORKLOADS.items():
        for name in CONTENDERS:
            each = figures[f"{workload} {name}"]
            share = each["rate"] / figures[f"{workload} floor"]["rate"]
            repairs = (f"{each[key]:.0f} ms" if key in each else "" for key in ("p50_ms", "p95_ms"))
            yield f"{label}, {name}", f"{each['rate']:.0f}", f"{share:.2f}", *repairs


def _parts(figures):
    parts, large = figures["parts"], figures["large"]
    yield "for a new add-on", ""
    for part, spent in parts["cpu_ms"].items():
        yield f"CPU of {part}" if part == "NATS" else f"CPU of the {part}", f"{spent:.1f} ms"
    yield "writes, with three workers", f"{parts['writes']:.2f}"
    yield "owners that each of them served", ", ".join(map(str, parts["shares"]))
    yield "owners served twice", parts["done_twice"]
    yield (
        f"NATS at {figures['size']:,} owners",
        f"{large['nats_rss']:.0f} MB of RSS, {large['nats_disk']:.0f} MB on disk",
    )


def _table(rows):
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *body])


def as_chart(figures):
    marks, top = [], 16
    for workload, label in WORKLOADS.items():
        marks.append(
            f'<text x="12" y="{top + 14}" font-weight="bold">{figures["small"]:,} {label} made ready</text>'
        )
        for name, colour in CONTENDERS.items():
            top += 26
            rate = figures[f"{workload} {name}"]["rate"]
            width = 400 * rate / max(figures[f"{each} floor"]["rate"] for each in WORKLOADS)
            marks.append(
                f'<text x="12" y="{top + 14}">{name}</text>'
                f'<rect x="100" y="{top}" width="{width:.0f}" height="19" fill="{colour}"/>'
                f'<text x="{108 + width:.0f}" y="{top + 14}">{rate:.0f} a second</text>'
            )
        top += 40
    size = f'width="620" height="{top}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *marks, "</svg>\n"])
