"""The figures as tables and a chart."""

from statistics import harmonic_mean, mean

WORKLOADS = {"addon": "add-ons", "managedtoken": "ManagedTokens"}
CONTENDERS = {"floor": "floor", "kopf": "kopf", "tokenherd": "tokenherd", "exporting": "tokenherd, exporting"}


def as_markdown(figures):
    return "\n\n".join(_table(rows(figures)) for rows in (_goals, _contenders, _parts, _wide))


def _goals(figures):
    addons, large, size = figures["addon"], figures["large"], f"{figures['size']:,} owners"
    ours = [each["tokenherd"] for each in addons]

    def rate_against(workload, other):
        return _rate(figures[workload], "tokenherd") / _rate(figures[workload], other)

    def repair(workload):
        return (
            figures["repairs"][workload]["tokenherd"]["p50_ms"]
            / figures["repairs"][workload]["kopf"]["p50_ms"]
        )

    exporting = 100 * (1 - _rate(addons, "exporting") / _rate(addons, "tokenherd"))
    rows = [
        ("rate of add-ons, against the floor's", rate_against("addon", "floor"), ">=", 0.5),
        ("rate of add-ons, against kopf's", rate_against("addon", "kopf"), ">=", 1),
        ("rate of ManagedTokens, against kopf's", rate_against("managedtoken", "kopf"), ">=", 0.9),
        ("idle repair of an add-on, p50, against kopf's", repair("addon"), "<=", 1),
        ("idle repair of a ManagedToken, p50, against kopf's", repair("managedtoken"), "<=", 1.3),
        ("repair behind 5,000 owners, p95, in ms", large["behind_a_backlog"]["p95_ms"], "<=", 250),
        ("rate lost by exporting every span, in %", exporting, "<=", 10),
        ("API calls for a new add-on", mean(each["calls"] for each in ours), "<=", 5),
        (
            "writes after a restart of everything",
            sum(each["writes_after_a_restart"] for each in ours),
            "<=",
            0,
        ),
        (
            f"rate at {size} against {figures['small']:,}",
            large["rate"] / _rate(addons, "tokenherd"),
            ">=",
            0.8,
        ),
        (f"watcher's peak RSS at {size}, in MB", large["rss"]["watcher"], "<=", 120),
        (f"reconciler's peak RSS at {size}, in MB", large["rss"]["reconciler"], "<=", 200),
    ]
    yield "measure", "result", "goal", "met"
    for label, exact, sign, goal in rows:
        value = round(exact, 2)
        met = value >= goal if sign == ">=" else value <= goal
        yield (
            label,
            f"{value:.3g}" if value < 100 else f"{value:.0f}",
            f"{sign} {goal}",
            "yes" if met else "**no**",
        )


def _rate(rounds, name):
    """Pooled: all rounds' owners, over all rounds' time."""
    return harmonic_mean([each[name]["rate"] for each in rounds])


def _entries(figures):
    for workload in WORKLOADS:
        yield from (
            (workload, name, figures[workload]) for name in CONTENDERS if name in figures[workload][0]
        )


def _contenders(figures):
    yield f"{figures['small']:,} owners", "a second", "in each round", "of the floor", "repair p50", "p95"
    for workload, name, rounds in _entries(figures):
        idle = figures["repairs"][workload].get(name)
        yield (
            f"{WORKLOADS[workload]}, {CONTENDERS[name]}",
            f"{_rate(rounds, name):.0f}",
            ", ".join(f"{each[name]['rate']:.0f}" for each in rounds),
            f"{_rate(rounds, name) / _rate(rounds, 'floor'):.2f}",
            *(f"{idle[key]:.0f} ms" if idle else "" for key in ("p50_ms", "p95_ms")),
        )


def _parts(figures):
    def cpu(name, part):
        return f"{mean(each[name]['cpu_ms'][part] for each in figures['addon']):.1f} ms"

    shared, large = figures["shared"], figures["large"]
    yield "for a new add-on", ""
    for name in ("floor", "kopf"):
        yield (
            f"CPU of {name}; of the API server and etcd",
            f"{cpu(name, 'contender')}; {cpu(name, 'servers')}",
        )
    yield "CPU of the API server and etcd under tokenherd", cpu("tokenherd", "servers")
    for part, label in (
        ("watcher", "the watcher"),
        ("reconciler", "the reconciler"),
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
    longest = max(_rate(rounds, name) for _, name, rounds in _entries(figures))
    for workload, name, rounds in _entries(figures):
        if (label := WORKLOADS[workload]) != heading:
            top, heading = top + (56 if heading else 36), label
            marks.append(
                f'<text x="12" y="{top}" font-weight="bold">{figures["small"]:,} {label} made ready</text>'
            )
            top -= 14
        top += 26
        rate, colour = _rate(rounds, name), "#9aa5b1" if name in ("floor", "kopf") else "#2f6fb7"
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
