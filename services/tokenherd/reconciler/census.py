"""Which owners name an account, by the API server's word. Asked before an account is deleted."""

from contextlib import suppress
from dataclasses import dataclass

import anyio

from tokenherd.kube.cluster import NotServed
from tokenherd.model.refs import Ref
from tokenherd.runtime import Runtime


@dataclass(eq=False)
class _Question:
    account: Ref
    answer: frozenset[Ref] | None = None


class Census:
    """A count lists every owner, so the passes that are waiting at one time share it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = anyio.Lock()
        self._questions: list[_Question] = []

    async def owners_naming(self, account: Ref) -> frozenset[Ref]:
        question = _Question(account)
        self._questions.append(question)
        try:
            async with self._lock:
                if question.answer is None:
                    await self._answer(list(self._questions))
        finally:
            self._questions.remove(question)
        assert question.answer is not None
        return question.answer

    async def _answer(self, questions: list[_Question]) -> None:
        naming: dict[Ref, set[Ref]] = {question.account: set() for question in questions}
        for source in self._runtime.sources.values():
            places = {place for place in map(source.where_named, naming) if place is not None}
            for namespace in {""} if "" in places else places:
                with suppress(NotServed):
                    async for page, _ in self._runtime.home.pages(source.kind, namespace):
                        for owner in page:
                            for account in source.accounts(owner) & naming.keys():
                                naming[account].add(owner.ref)
        for question in questions:
            question.answer = frozenset(naming[question.account])
