"""A scan as one HTML page. It has no script and loads nothing. Built as a tree, so that text stays text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from tokenherd.cli.scan import words
from tokenherd.inventory.report import Report, Token
from tokenherd.model.text.phrases import printable
from tokenherd.preflight.report.dangerous import Risk

_TITLE = "ServiceAccount tokens"
_HEADERS = ("State", "Account and token", "Expires", "Last used", "Dangerous rights", "Held in", "Next")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 100rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { border-bottom: 1px solid #8886; padding: .5rem; text-align: left; vertical-align: top }
td { overflow-wrap: anywhere; min-width: 6rem }
td ul { margin: 0; padding-left: 1rem }
tr { break-inside: avoid }
small { display: block; opacity: .75 }
.dead, .admin { color: #d32f2f } .alive { color: #2e8540 } .unknown, .skipped { color: #b26a00 }
"""
_METHOD = (
    "Each token was judged from its claims, its signature and the objects that it depends on. None was "
    "presented to a server, and none is on this page. Kubernetes notes the last use of legacy tokens; that "
    "of others is known only where tokenherd collects the audit log. "
    "A foreign token is signed by another cluster, and may well work there."
)


def page(report: Report) -> str:
    style = Element("style")
    style.text = _STYLE
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width"),
        _tag("title", _TITLE),
        style,
    )
    body = _tag(
        "body",
        _tag("h1", _TITLE),
        _tag("p", _tag("strong", words.summary(report)), f" Scanned by tokenherd at {report.scanned_at}."),
    )
    if report.skipped:
        body.append(_tag("h2", "The scan is not complete. It skipped", css="skipped"))
        body.append(_list(map(str, report.skipped)))
    if report.tokens:
        headers = _tag("thead", _tag("tr", *(_tag("th", header) for header in _HEADERS)))
        body.append(_tag("h2", "Tokens, the worst first"))
        body.append(_tag("table", headers, _tag("tbody", *map(_row, report.tokens))))
    body.extend((_tag("h2", "What no scan can see"), _list(report.cannot_see)))
    body.extend((_tag("h2", "Method"), _tag("p", _METHOD)))
    document = Element("html", lang="en")
    document.extend((head, body))
    return "<!DOCTYPE html>\n" + tostring(document, "unicode", method="html")


def _row(token: Token) -> Element:
    kind = ("legacy" if token.legacy else "bound") + (", managed by tokenherd" if token.managed else "")
    why = {"alive": (), "unknown": (token.message,)}.get(token.state, (token.reason, token.message))
    return _tag(
        "tr",
        _tag("td", _tag("strong", token.state, css=token.state), *(_tag("small", each) for each in why)),
        _tag("td", words.account_words(token), _tag("small", token.token_id), _tag("small", kind)),
        _tag("td", words.expiry_words(token)),
        _tag("td", words.use_words(token)),
        _tag("td", _tag("ul", *map(_risk, token.risks)) if token.risks else words.risk_words(token, 0)),
        _tag("td", _list(each.describe() for each in token.found_in)),
        _tag("td", token.advice),
    )


def _risk(risk: Risk) -> Element:
    what = (
        _tag("span", f"{risk}, which amounts to cluster-admin", css="admin")
        if risk.cluster_admin
        else str(risk)
    )
    return _tag("li", what, _tag("small", f"by {risk.binding}, to {risk.role}"))


def _list(items: Iterable[str]) -> Element:
    return _tag("ul", *(_tag("li", item) for item in items))


def _tag(name: str, *content: str | Element, css: str = "") -> Element:
    element = Element(name, {"class": css} if css else {})
    for each in content:
        if isinstance(each, Element):
            element.append(each)
        elif len(element):
            element[-1].tail = printable(each)
        else:
            element.text = printable(each)
    return element
