"""The evaluator against the real API server, on random RBAC. PREFLIGHT_WORLDS=100 makes it a long run."""

import itertools
import json
import os
from collections import Counter

import anyio
import msgspec
import pytest
import yaml
from msgspec.structs import replace

from tests.support.preflight import grant, rule, thing
from tests.support.preflight_worlds import World
from tokenherd.concurrency import for_each
from tokenherd.kube.access.rbac import read_rbac
from tokenherd.kube.access.reviews import review
from tokenherd.kube.auth.credentials import parse_bearer
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.text.yaml import to_yaml
from tokenherd.preflight import check
from tokenherd.preflight.rbac.aggregation import aggregate
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.rbac.objects import Rbac, Rule
from tokenherd.preflight.report.fix import fix
from tokenherd.sandbox import Sandbox

WORLDS = int(os.environ.get("PREFLIGHT_WORLDS", "8"))
QUESTIONS, BUNDLES = 250, 5  # In each world.

markers = itertools.count()


class Client:
    def __init__(self, transport, kinds):
        self.transport, self.kinds = transport, kinds

    async def send(self, method, each, tolerate=None):
        resource = self.kinds.served[each["apiVersion"]][each["kind"]]
        path = f"{'/apis' if resource.group else '/api'}/{each['apiVersion']}"
        path += f"/namespaces/{each['metadata']['namespace']}" if resource.namespaced else ""
        path += f"/{resource.plural}" + ("" if method == "POST" else f"/{each['metadata']['name']}")
        body = {"POST": each, "PUT": each, "PATCH": {"metadata": {"labels": {"patched": "yes"}}}}.get(method)
        try:
            await self.transport.request(
                method,
                path,
                body=body,
                content_type="application/merge-patch+json" if method == "PATCH" else "application/json",
                timeout=60,
            )
        except ApiError as error:
            if error.status != tolerate:
                raise

    async def create(self, objects):
        for each in objects:
            await self.send("POST", each)

    async def remove(self, objects):
        gone = [each for each in objects if each["kind"] != "Namespace"]
        await for_each(gone, lambda each: self.send("DELETE", each, tolerate=404))

    async def refusal_of(self, bundle):
        """Installs, reads, upgrades and uninstalls."""
        try:
            for method, each in itertools.product(("POST", "GET", "PATCH", "PUT"), bundle):
                await self.send(method, each, tolerate=409 if each["kind"] == "Namespace" else None)
            for each in reversed(bundle):
                await self.send("DELETE", each)
        except ApiError as error:
            if error.status not in (403, 404):  # 404 is the answer to a binding whose role is missing.
                raise
            return error
        return None

    async def let_authoriser_catch_up(self):
        """It follows each kind in order, so a new grant of each kind shows that it has seen all before."""
        name = f"marker-{next(markers)}"
        user = {"kind": "User", "name": name}
        objects = grant(name, user, rule("get", "wide")) + grant(
            name, user, rule("get", "local"), namespace="default"
        )
        await self.create(objects)
        asked = [Permission("default", "", resource, "", "get") for resource in ("wide", "local")]
        with anyio.fail_after(60):
            while not all(
                a.allowed for a in (await review(self.transport, Subject(name, ()), asked)).values()
            ):
                await anyio.sleep(0.005)
        await self.remove(objects)


def permissions_by_role(rbac, keys):
    return {
        key: {atom for each in rbac.roles[key].rules or () for atom in each.permissions("")} for key in keys
    }


async def settled_rbac(admin, world):
    """Waits until the cluster's controller has aggregated just what --rbac would."""
    offline = Rbac.of(world.rbac)
    aggregate(offline)
    expected = permissions_by_role(offline, offline.roles)
    with anyio.fail_after(60):
        while permissions_by_role(Rbac.of(stored := await read_rbac(admin.transport)), expected) != expected:
            await anyio.sleep(0.02)
    await admin.let_authoriser_catch_up()
    return stored


def granted_by(objects):
    rules = {each["metadata"]["name"]: each["rules"] for each in objects if "rules" in each}
    return {
        permission
        for each in objects
        if "roleRef" in each
        for one in msgspec.convert(rules[each["roleRef"]["name"]], list[Rule])
        for permission in one.permissions(each["metadata"].get("namespace", ""))
    }


async def prove_bundle(admin, installer, world, bundle, stored, tally):
    files = {"bundle.yaml": to_yaml(*bundle).encode()}
    verdict = check(files, world.subject, world.home, admin.kinds, Rbac.of(stored))
    absent = {each["metadata"]["name"]: {} for each in bundle if each["kind"] == "Namespace"}
    # A failed install would leave its namespace behind, and the fix must be tried without it.
    if verdict.allowed or not absent:
        refusal = await installer.refusal_of(bundle)
        assert verdict.allowed == (refusal is None), (refusal, verdict, bundle)
        tally["bundles refused, as foretold" if refusal else "bundles installed, as foretold"] += 1
        await admin.remove(bundle)
    if verdict.allowed:
        return
    objects = list(yaml.safe_load_all(to_yaml(*fix(verdict.missing, world.subject, absent))))
    if not absent:
        assert granted_by(objects) == {each.permission for each in verdict.missing}
    await admin.create(objects)
    await admin.let_authoriser_catch_up()
    fixed = stored + [each for each in objects if each["kind"] != "Namespace"]
    assert check(files, world.subject, world.home, admin.kinds, Rbac.of(fixed)).allowed
    assert await installer.refusal_of(bundle) is None, (verdict, bundle)
    tally["bundles installed after the fix"] += 1
    tally["of those, with a binding to no role"] += any("exists neither" in each for each in verdict.warnings)
    await admin.remove(objects)
    await admin.let_authoriser_catch_up()


async def prove_world(admin, access, world, tally):
    await admin.create(thing("Namespace", name) for name in world.namespaces)
    await admin.create([thing("ServiceAccount", "installer", world.home), *world.rbac])
    stored = await settled_rbac(admin, world)

    rights, questions = Evaluator(world.subject, Rbac.of(stored)), set()
    while len(questions) < QUESTIONS:
        questions.add(world.question())
    for question, answer in (await review(admin.transport, world.subject, questions)).items():
        assert rights.allows(question) == answer.allowed, (world.prefix, question, answer)
        tally["questions allowed" if answer.allowed else "questions denied"] += 1

    path = f"/api/v1/namespaces/{world.home}/serviceaccounts/installer/token"
    token = json.loads(await admin.transport.request("POST", path, body={}))["status"]["token"]
    async with Transport(
        replace(access, authorization=ReloadingFile("it", parse_bearer, token.encode()))
    ) as own:
        for number in range(BUNDLES):
            await prove_bundle(admin, Client(own, admin.kinds), world, world.bundle(number), stored, tally)
    await admin.remove(world.rbac)


@pytest.fixture
def own_sandbox(tools):
    """Its random grants reach every authenticated user, so it is shared with no other test."""
    with Sandbox(tools, nats=False) as running:
        yield running


@pytest.mark.anyio
@pytest.mark.timeout(240 + 10 * WORLDS)
@pytest.mark.slow
async def test_the_api_server_agrees(own_sandbox):
    access, tally = load_config(str(own_sandbox.kubeconfig)), Counter()
    async with Transport(access) as transport:
        admin = Client(transport, await read_kinds(transport))
        for seed in range(WORLDS):
            await prove_world(admin, access, World(seed), tally)

    print("", *(f"{count:7,} {what}" for what, count in sorted(tally.items())), sep="\n")
    assert len(+tally) == 6, "some outcome never came up"
