import numpy as np

from edgefl.strategies import aggregation
from edgefl.strategies.aggregation import Aggregator, Mean


def test_a_rules_state_and_random_numbers_survive_resuming(toy, monkeypatch):
    seen = []

    def noisy_momentum(table, state):
        class Tally(Mean):
            def result(self):
                seen.append((state.kept.get("rounds", 0), draw := state.random.normal()))
                state.kept["rounds"] = seen[-1][0] + 1
                state.kept["velocity"] = 0.5 * state.kept.get("velocity", 0) + super().result() + 0.01 * draw
                return state.kept["velocity"]

        return Aggregator(Tally, Mean, state)

    monkeypatch.setitem(aggregation.RULES, "mean", noisy_momentum)
    whole = toy.run()
    resumed = toy.run(out=toy.run("rounds=1"))
    assert seen[:3] == seen[3:]
    assert [rounds for rounds, _ in seen[:3]] == [0, 1, 2]
    assert len({draw for _, draw in seen}) == 3
    np.testing.assert_array_equal(toy.weights(whole), toy.weights(resumed))
