"""Made-up audit logs, in each form that people get them, and a collector to post them to."""

import csv
import io
import json
import random
import uuid
from datetime import UTC, datetime, timedelta

import requests
import yaml

from tests.support.herd import TOKENHERD, Service, clean_environment
from tokenherd.sandbox import ReservedPort
from tokenherd.sandbox.certificates import Authority
from tokenherd.usage.reading.log import read_log
from tokenherd.usage.reading.records import Records

START = datetime(2026, 3, 1, tzinfo=UTC)
CREDENTIAL_ID = "authentication.kubernetes.io/credential-id"
BEARER = "the-api-servers-token"


def stamp(at):
    """`at` is a time, or seconds after START."""
    instant = at if isinstance(at, datetime) else START + timedelta(seconds=at)
    return instant.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def event(
    at=0,
    token="t1",
    account="ci:deployer",
    verb="get",
    ref=None,
    code=200,
    ip="10.0.0.1",
    agent="app/1",
    **more,
):
    """As the API server writes it. `account` may be another user's name, and is None for a 401."""
    ref = ref or {"resource": "configmaps", "namespace": "ci", "name": "settings"}
    user = {}
    if account:
        is_account = account.count(":") == 1
        user = {"username": f"system:serviceaccount:{account}" if is_account else account}
        user["uid"] = "9766626a-31eb-44ee-9dfe-59242cbf2a75"
        user["groups"] = ["system:serviceaccounts", "system:serviceaccounts:ci", "system:authenticated"]
        user["extra"] = {CREDENTIAL_ID: [f"JTI={token}"]} if token else {}
        if pod := more.pop("pod", None):
            user["extra"]["authentication.kubernetes.io/pod-name"] = [pod]
    annotations = {
        "authorization.k8s.io/decision": "forbid" if code == 403 else "allow",
        "authorization.k8s.io/reason": 'RBAC: allowed by RoleBinding "deployer/ci" of Role "deployer" '
        'to ServiceAccount "deployer/ci"',
    }
    return {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": "Metadata",
        "auditID": str(uuid.uuid4()),
        "stage": "ResponseComplete" if account else "ResponseStarted",
        "requestURI": "/api/v1/namespaces/ci/configmaps/settings?timeout=32s",
        "verb": verb,
        "user": user,
        "sourceIPs": [ip],
        "userAgent": agent,
        "objectRef": {**ref, "apiVersion": "v1"},
        "responseStatus": {"metadata": {}, "code": code},
        "requestReceivedTimestamp": stamp(at),
        "stageTimestamp": stamp(at),
        "annotations": (annotations if account else {}) | more.pop("annotations", {}),
    } | more


def received(answered):
    """The first stage of the same request."""
    kept = {key: value for key, value in answered.items() if key not in ("responseStatus", "annotations")}
    return kept | {"stage": "RequestReceived"}


def busy_cluster(count, seed=0, tokens=200, share=0.7):
    """1,000 events a second. `share` of them are by ServiceAccounts, and the rest by nodes."""
    chance = random.Random(seed)
    ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(tokens)]
    for number in range(count):
        who = chance.randrange(tokens)
        ref = {"resource": chance.choice(("pods", "configmaps", "leases")), "namespace": f"team-{who % 20}"}
        yield event(
            number / 1000,
            ids[who],
            f"team-{who % 20}:app-{who % 50}" if chance.random() < share else f"system:node:node-{who}",
            chance.choice(("get", "list", "update", "watch")),
            ref | {"name": f"object-{chance.randrange(1000)}"},
            chance.choices((200, 404, 403), (96, 3, 1))[0],
            f"10.0.{who % 250}.{chance.randrange(2)}",
            f"app-{who % 50}/v1.34.3 (linux/amd64) kubernetes/0123abc",
        )


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def lines(records):
    return "".join(compact(each) + "\n" for each in records)


def parsed(events):
    return [each for some in read_log([lines(events).encode()], Records()) for each in some]


def event_list(events):
    items = [
        {key: value for key, value in each.items() if key not in ("kind", "apiVersion")} for each in events
    ]
    return {"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": items}


def cloudwatch(events):
    return [
        {"logStreamName": "kube-apiserver-audit-1", "timestamp": 1, "message": compact(each)}
        for each in events
    ]


def event_hub(events):
    return [{"category": "kube-audit", "properties": {"log": compact(each) + "\n"}} for each in events]


def aks_rows(events, cell=lambda value: value):
    objects = {"User": "user", "SourceIps": "sourceIPs", "ObjectRef": "objectRef"}
    objects |= {"ResponseStatus": "responseStatus", "Annotations": "annotations"}
    texts = {"AuditId": "auditID", "Stage": "stage", "Verb": "verb", "RequestUri": "requestURI"}
    texts |= {"UserAgent": "userAgent", "RequestReceivedTime": "requestReceivedTimestamp"}
    return [
        {column: each[key] for column, key in texts.items()}
        | {column: cell(each.get(key)) for column, key in objects.items()}
        for each in events
    ]


def gke_entry(event):
    ref, code = event["objectRef"], event["responseStatus"]["code"]
    within = ("namespaces", ref["namespace"]) if ref.get("namespace") else ()
    path = (
        ref.get("apiGroup", "core"),
        "v1",
        *within,
        ref["resource"],
        ref.get("name"),
        ref.get("subresource"),
    )
    return {
        "insertId": str(uuid.uuid5(uuid.NAMESPACE_OID, compact(event))),
        "operation": {"id": event["auditID"], "producer": "k8s.io"},
        "protoPayload": {
            "authenticationInfo": {"principalEmail": event["user"].get("username", "")},
            "authorizationInfo": [{} if code == 403 else {"granted": True}],
            "methodName": f"io.k8s.core.v1.{ref['resource']}.{event['verb']}",
            "requestMetadata": {
                "callerIp": event["sourceIPs"][-1],
                "callerSuppliedUserAgent": event["userAgent"],
            },
            "resourceName": "/".join(filter(None, path)),
            "serviceName": "k8s.io",
            "status": {"code": {403: 7, 401: 16}.get(code, 0)},
        },
        "timestamp": event["stageTimestamp"],
    }


def _csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _subscription(events):
    return {"messageType": "DATA_MESSAGE", "subscriptionFilters": ["all"], "logEvents": cloudwatch(events)}


def _insights(events):
    rows = [
        [{"field": "@ptr", "value": "x"}, {"field": "@message", "value": compact(each)}] for each in events
    ]
    return {"results": rows, "statistics": {"recordsScanned": 9.0}, "status": "Complete"}


def _table(rows):
    columns = [{"name": name, "type": "string"} for name in rows[0]]
    return {
        "tables": [{"name": "PrimaryResult", "columns": columns, "rows": [[*row.values()] for row in rows]}]
    }


# Each of these keeps the token ids.
FORMS = {
    "lines": lines,
    "lines with CRLF and blank lines": lambda events: lines(events).replace("\n", "\r\n\r\n"),
    "lines through jq": lambda events: "\n".join(
        json.dumps(each, indent=2, sort_keys=True) for each in events
    ),
    "an array": lambda events: json.dumps(events),
    "an EventList": lambda events: compact(event_list(events)),
    "an indented EventList": lambda events: json.dumps(event_list(events), indent=2),
    "EventLists, one a line": lambda events: lines([event_list(events[:2]), event_list(events[2:])]),
    "a container's log": lambda events: lines({"log": compact(each) + "\n"} for each in events),
    "a container runtime's log": lambda events: "".join(
        f"{stamp(0)} stdout F {compact(each)}\n" for each in events
    ),
    "EKS filter-log-events": lambda events: json.dumps(
        {"events": cloudwatch(events), "searchedLogStreams": [{"searchedCompletely": True}]}, indent=4
    ),
    "EKS through jq": lambda events: lines(cloudwatch(events)),
    "EKS through Firehose": lambda events: "".join(
        map(
            compact,
            ({"messageType": "CONTROL_MESSAGE"}, _subscription(events[:2]), _subscription(events[2:])),
        )
    ),
    "EKS exported to S3": lambda events: "".join(f"{stamp(0)[:-4]}Z {compact(each)}\n" for each in events),
    "EKS Insights": lambda events: json.dumps(_insights(events), indent=4),
    "EKS Insights as CSV": lambda events: _csv(
        [{"@timestamp": "x", "@message": compact(each)} for each in events]
    ),
    "AKS Event Hub": lambda events: compact({"records": event_hub(events)}),
    "AKS storage account": lambda events: lines(event_hub(events)),
    "AKS table": lambda events: lines(aks_rows(events)),
    "AKS query": lambda events: json.dumps(aks_rows(events, compact), indent=2),
    "AKS query API": lambda events: compact(_table(aks_rows(events, compact))),
    "AKS query as CSV": lambda events: _csv(aks_rows(events, compact)),
}
GKE_FORMS = {
    "GKE sink": lambda events: lines(map(gke_entry, events)),
    "GKE as JSON": lambda events: json.dumps(list(map(gke_entry, events)), indent=2),
    "GKE as YAML": lambda events: yaml.safe_dump_all(map(gke_entry, events), explicit_start=True),
}


class Collector:
    """`tokenherd collector` as a process, on loopback."""

    def __init__(self, folder, nats_url, **environment):
        self.folder, self._environment = folder, environment | {"NATS_URL": nats_url}

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        authority = Authority()
        certificate, key = authority.issue_for_server()
        files = {"ca.crt": authority.pem, "tls.crt": certificate, "tls.key": key, "token": f"{BEARER}\n"}
        for name, text in files.items():
            (self.folder / name).write_text(text)
        with ReservedPort() as port, ReservedPort() as metrics:
            self.url = f"https://127.0.0.1:{port}/"
            flags = {"tls-cert": "tls.crt", "tls-key": "tls.key", "token-file": "token"}
            self.service = Service(
                [*TOKENHERD, "collector", f"--serve=127.0.0.1:{port}", f"--listen=127.0.0.1:{metrics}"]
                + [f"--{flag}={self.folder / name}" for flag, name in flags.items()],
                log=self.folder / "collector.log",
                env=clean_environment() | self._environment,
                name="collector",
            )
            self.service.port = metrics
            self.service.wait_to_say("collecting")
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, str(self.folder / "ca.crt")
        return self

    def __exit__(self, *_):
        self.http.close()
        self.service.kill()
        assert "Traceback" not in (log := self.service.log.read_text()), log

    def post(self, body, bearer=BEARER):
        """Returns the status. `body` is a list of events, or the body itself."""
        data = compact(event_list(body)) if isinstance(body, list) else body
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        return self.http.post(self.url, data, headers=headers, timeout=40).status_code
