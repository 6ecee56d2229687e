"""Going back to a model that was handed over earlier."""

from dataclasses import replace

from edgefl.coordinator.actions.base import Action, Directives


class RollBack(Action, frozen=True, tag="rollback"):
    round: int

    def apply(self, state: Directives) -> Directives:
        return replace(state, pinned=self.round)


class Release(Action, frozen=True, tag="release"):
    def apply(self, state: Directives) -> Directives:
        return replace(state, pinned=0)
