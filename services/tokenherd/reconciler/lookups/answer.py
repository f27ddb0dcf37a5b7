"""Which code answers which of the planner's lookups."""

from functools import partial
from typing import Any

from tokenherd.bus.connection import Bus
from tokenherd.kube.access.reviews import read_caller
from tokenherd.kube.access.webhook_configuration import webhook_version
from tokenherd.kube.errors import KubeError
from tokenherd.kube.tokens.reviews import address_refuses_tokens, refuses
from tokenherd.model.bus import digest
from tokenherd.model.kinds import guard_state
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL
from tokenherd.planning.lookups import (
    AddressRefusesTokens,
    CouldInstall,
    GuardFault,
    IsRefused,
    KeysWithoutToken,
    LimitUsed,
    Lookup,
    OwnersOfAccount,
    OwnUsername,
    RegisteredClusters,
    WebhookVersion,
)
from tokenherd.planning.observed import ObservedState
from tokenherd.reconciler.api_errors import unavailable_problem
from tokenherd.reconciler.clients import AtConcurrencyLimit, ClusterClients
from tokenherd.reconciler.lookups.account_users import AccountUsers
from tokenherd.reconciler.lookups.admission import AdmissionCheck
from tokenherd.reconciler.lookups.event_limit import EventLimit
from tokenherd.reconciler.lookups.grants import GrantLookup, GrantLookups
from tokenherd.reconciler.lookups.preflight import Preflights
from tokenherd.runtime import Runtime


class Lookups:
    def __init__(self, runtime: Runtime, bus: Bus) -> None:
        self.guard = AdmissionCheck(runtime)
        self.event_limit = EventLimit(bus, runtime.settings.namespace_event_limit)
        self._clusters, self._username = runtime.clusters, ""
        self._account_users = AccountUsers(runtime, self.guard)
        self._grants, self._preflights = GrantLookups(), Preflights()

    async def answer(self, lookup: Lookup[Any], clients: ClusterClients, observed: ObservedState) -> object:
        """None if the lookup's cluster turns out to be unavailable."""
        match lookup:
            case OwnersOfAccount():
                return await self._account_users.owners_naming(lookup.account)
            case LimitUsed():
                return await self.event_limit.used(lookup.namespace)
            case RegisteredClusters():
                return await self._clusters.live_labels() if lookup.live else self._clusters.labels
            case KeysWithoutToken():
                with clients.at(LOCAL) as local:
                    lacking = await local.keys_without_token(lookup.secret, lookup.version, dict(lookup.keys))
                if lacking is None:
                    observed.invalidate([lookup.secret])
                return lacking
            case OwnUsername():
                self._username = self._username or (await read_caller(self._clusters.local.transport)).user
                return self._username
            case WebhookVersion():
                return await webhook_version(self._clusters.local.transport)
            case GuardFault():
                if fault := await self.guard.fault(lookup.kind):
                    observed.states[guard_state(lookup.kind)] = digest.term(guard_state(lookup.kind), fault)
                return fault
        assert isinstance(lookup, IsRefused | AddressRefusesTokens | CouldInstall | GrantLookup)
        name = lookup.account.cluster if isinstance(lookup, CouldInstall) else lookup.cluster
        try:
            if isinstance(lookup, CouldInstall):
                return await self._preflight(lookup, clients)
            with clients.at(name) as cluster:
                if isinstance(lookup, GrantLookup):
                    return await self._grants.answer(lookup, cluster, observed)
                read_token = partial(clients.get(LOCAL).token_in, Snapshot(lookup.secret, "", lookup.version))
                if isinstance(lookup, AddressRefusesTokens):
                    return await address_refuses_tokens(cluster, read_token, lookup.audiences)
                if (token := await read_token()) is None:
                    observed.invalidate([lookup.secret])
                return bool(token) and await refuses(cluster, token or "", lookup.audiences)
        except KubeError as error:
            if (problem := unavailable_problem(error, name)) is None:
                raise
            observed.mark_unavailable(name, problem)
            return None

    async def _preflight(self, lookup: CouldInstall, clients: ClusterClients) -> object:
        """It waits for a shared read and for its turn, so it first releases the worker slot."""
        local, cluster = clients.get(LOCAL), clients.get(lookup.account.cluster)
        clients.release_slot()
        if result := await self._preflights.run(lookup, local, cluster):
            return result
        raise AtConcurrencyLimit
