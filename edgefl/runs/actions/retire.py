"""Taking a device out of the job."""

from dataclasses import replace

from edgefl.runs.actions.base import Action, Directives


class Retire(Action, frozen=True, tag="retire"):
    device: str

    def apply(self, state: Directives) -> Directives:
        return replace(state, retired=state.retired | {self.device})

    def in_words(self) -> str:
        return f"Retired {self.device}"


class Reinstate(Action, frozen=True, tag="reinstate"):
    device: str

    def apply(self, state: Directives) -> Directives:
        return replace(state, retired=state.retired - {self.device})

    def in_words(self) -> str:
        return f"Let {self.device} join again"
