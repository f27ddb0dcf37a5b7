"""Judging whether an account could install the manifests in a ConfigMap."""

from collections.abc import Callable

import anyio

from tokenherd.kube.cluster import Cluster
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.errors import ApiError
from tokenherd.kube.inquiries import config_map
from tokenherd.kube.rbac import read_rbac
from tokenherd.model.permissions import Subject
from tokenherd.model.snapshot import Json
from tokenherd.planning.questions import CouldInstall, Judgement
from tokenherd.preflight import InvalidManifests, check


async def judge(
    question: CouldInstall, home: Cluster, there: Cluster, amend: Callable[[list[Json]], list[Json]] = list
) -> Judgement:
    """`amend` lets a forecast add the RBAC that it has only pretended to make."""
    account = question.account
    try:
        manifests = await config_map(home, question.config_map)
        if manifests is None:
            return Judgement(fault="it does not exist")
        kinds, rbac = await read_kinds(there.transport), amend(await read_rbac(there.transport))
        subject = Subject.of_account(account.namespace, account.name)
        verdict = await anyio.to_thread.run_sync(
            check, manifests, subject, account.namespace, kinds, rbac, abandon_on_cancel=True
        )
    except InvalidManifests as error:
        return Judgement(fault=str(error))
    except ApiError as error:
        if error.status != 403:
            raise
        return Judgement(fault=str(error))
    return Judgement(verdict.missing)
