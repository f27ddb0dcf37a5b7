"""The figures as tables and a chart."""

from statistics import median

WORKLOADS = {"addon": "add-ons", "scattered": "lone add-ons", "managedtoken": "ManagedTokens"}
CONTENDERS = {"floor": "floor", "kopf": "kopf", "tokenherd": "tokenherd", "exporting": "tokenherd, exporting"}


def as_markdown(figures):
    return "\n\n".join(_table(rows(figures)) for rows in (_goals, _contenders, _parts, _wide))


def _goals(figures):
    rounds, large = figures["addon"], figures["large"]
    ours, sizes = (
        [each["tokenherd"] for each in rounds],
        f"{figures['size']:,} owners against {figures['small']:,}",
    )
    idle = figures["repairs"]["addon"]
    repairs = [idle["tokenherd"]["p50_ms"] / idle["kopf"]["p50_ms"]]
    growth = [large["rss"]["reconciler"] / each["rss"]["reconciler"] for each in ours]
    rows = [
        ("rate, as a share of the floor", _shares(rounds, "tokenherd"), ">=", 0.55),
        ("the same with every span exported", _shares(rounds, "exporting"), ">=", 0.55),
        ("the same for lone add-ons", _shares(figures["scattered"], "tokenherd"), ">=", 0.55),
        ("API calls for a new add-on", _calls(rounds), "<=", 5),
        ("the same for a lone one", _calls(figures["scattered"]), "<=", 5),
        (
            "writes after a restart of everything",
            [sum(each["writes_after_a_restart"] for each in ours)],
            "<=",
            0,
        ),
        ("repair when idle, p50, against kopf's", repairs, "<=", 1.5),
        ("repair behind 5,000 owners, p95, in s", [large["behind_a_backlog"]["p95_ms"] / 1000], "<=", 1),
        (f"rate at {sizes}", [large["rate"] / each["rate"] for each in ours], ">=", 0.8),
        (f"reconciler's peak RSS at {sizes}", growth, "<=", 1.25),
        *(
            (f"{name}'s peak RSS at {figures['size']:,}, in MB", [rss], "<=", 200)
            for name, rss in large["rss"].items()
        ),
    ]
    yield "add-ons", "median", "range", "goal", "met"
    for label, values, sign, goal in rows:
        value = round(median(values), 2)
        met = value >= goal if sign == ">=" else value <= goal
        yield label, f"{value:.3g}", _range(values), f"{sign} {goal}", "yes" if met else "**no**"


def _range(values):
    return f"{min(values):.2f} to {max(values):.2f}" if len(set(values)) > 1 else ""


def _calls(rounds):
    return [each["tokenherd"]["calls"] for each in rounds]


def _shares(rounds, name):
    return [each[name]["rate"] / each["floor"]["rate"] for each in rounds]


def _typical(rounds, name, figure):
    return median(each[name][figure] for each in rounds)


def _entries(figures):
    for workload in WORKLOADS:
        yield from (
            (workload, name, figures[workload]) for name in CONTENDERS if name in figures[workload][0]
        )


def _contenders(figures):
    yield f"{figures['small']:,} owners", "a second", "of the floor", "range", "repair p50", "p95"
    for workload, name, rounds in _entries(figures):
        idle = figures["repairs"].get(workload, {}).get(name)
        repairs = (f"{idle[key]:.0f} ms" if idle else "" for key in ("p50_ms", "p95_ms"))
        label, shares = f"{WORKLOADS[workload]}, {CONTENDERS[name]}", _shares(rounds, name)
        yield (
            label,
            f"{_typical(rounds, name, 'rate'):.0f}",
            f"{median(shares):.2f}",
            _range(shares),
            *repairs,
        )


def _parts(figures):
    def cpu(name, part):
        return f"{median(each[name]['cpu_ms'][part] for each in figures['addon']):.1f} ms"

    shared, large = figures["shared"], figures["large"]
    yield "for a new add-on", ""
    for name in ("floor", "kopf"):
        yield (
            f"CPU of {name}; of the API server and etcd",
            f"{cpu(name, 'contender')}; {cpu(name, 'servers')}",
        )
    yield "CPU of the API server and etcd under tokenherd", cpu("tokenherd", "servers")
    for part, label in (
        ("watcher", "the watcher and its router"),
        ("reconciler", "the worker"),
        ("nats-server", "NATS"),
    ):
        yield f"CPU of {label}", cpu("tokenherd", part)
    yield "writes, with three reconcilers", f"{shared['writes']:.2f}"
    yield "owners that each of them served", ", ".join(map(str, shared["shares"]))
    yield "owners served twice", shared["done_twice"]
    yield (
        f"NATS at {figures['size']:,} owners",
        f"{large['nats_rss']:.0f} MB of RSS, {large['nats_disk']:.0f} MB on disk",
    )


def _wide(figures):
    wide = figures["wide"]
    yield f"one RBACDefinition over {figures['namespaces']:,} namespaces", ""
    yield "bindings made", f"{wide['bindings']:,}, in {wide['seconds']:.0f} s"
    yield "largest message left on the bus", f"{wide['largest_message'] / 1000:.0f} kB"
    yield "peak RSS", ", ".join(f"{name} {rss:.0f} MB" for name, rss in wide["rss"].items())
    calls = ", ".join(f"{kind} {wide['one_more'][kind]:.0f}" for kind in ("writes", "reads", "lists"))
    yield "one namespace more", f"bound in {wide['one_more_seconds']:.1f} s; {calls}"


def _table(rows):
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *body])


def as_chart(figures):
    marks, top, heading = [], -10, None
    longest = max(_typical(rounds, name, "rate") for _, name, rounds in _entries(figures))
    for workload, name, rounds in _entries(figures):
        if (label := WORKLOADS[workload]) != heading:
            top, heading = top + (56 if heading else 36), label
            marks.append(
                f'<text x="12" y="{top}" font-weight="bold">{figures["small"]:,} {label} made ready</text>'
            )
            top -= 14
        top += 26
        rate, colour = _typical(rounds, name, "rate"), "#9aa5b1" if name in ("floor", "kopf") else "#2f6fb7"
        width = 330 * rate / longest
        marks.append(
            f'<text x="12" y="{top + 14}">{CONTENDERS[name]}</text>'
            f'<rect x="170" y="{top}" width="{width:.0f}" height="19" fill="{colour}"/>'
            f'<text x="{178 + width:.0f}" y="{top + 14}">{rate:.0f} a second</text>'
        )
    top += 36
    size = f'width="620" height="{top}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *marks, "</svg>\n"])
