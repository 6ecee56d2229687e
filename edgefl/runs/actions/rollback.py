"""Going back to a model that was handed over earlier."""

from dataclasses import replace

from edgefl.runs.actions.base import Action, Directives


class RollBack(Action, frozen=True, tag="rollback"):
    round: int

    def apply(self, state: Directives) -> Directives:
        return replace(state, pinned=self.round)

    def in_words(self) -> str:
        return f"Rolled back to round {self.round}"


class Release(Action, frozen=True, tag="release"):
    def apply(self, state: Directives) -> Directives:
        return replace(state, pinned=0, releases=state.releases + 1)

    def in_words(self) -> str:
        return "Released the newest model"
