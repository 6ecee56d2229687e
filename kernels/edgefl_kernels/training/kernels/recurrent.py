"""One time step of torch's LSTM and GRU, for `count` samples.

Planes have a row for each sample and a column for each gate. `gates` comes as the input's share of each gate, and is
overwritten with the gates, and then with their slopes. `hidden` is the share of the state before.
"""

from edgefl_kernels.training.kernels.functions import sigmoid, tanh
from edgefl_kernels.training.kernels.language import Plane, native


@native
def lstm(state: Plane, gates: Plane, hidden: Plane, cells: Plane, squashed: Plane, count: int, width: int) -> None:
    """Column 0 of `state` and `cells` is the step before, and column 1 this step."""
    for n in range(count):
        for gate in range(4):
            for v in range(width):
                total = gates[n, gate, v] + hidden[n, gate, v]
                gates[n, gate, v] = tanh(total) if gate == 2 else sigmoid(total)
        for v in range(width):
            cells[n, 1, v] = cell = gates[n, 1, v] * cells[n, 0, v] + gates[n, 0, v] * gates[n, 2, v]
            squashed[n, 0, v] = shown = tanh(cell)
            state[n, 1, v] = gates[n, 3, v] * shown


@native
def lstm_back(
    slopes: Plane, gates: Plane, cells: Plane, squashed: Plane, carried: Plane, count: int, width: int
) -> None:
    for n in range(count):
        for v in range(width):
            enter, forget, fresh, leave = gates[n, 0, v], gates[n, 1, v], gates[n, 2, v], gates[n, 3, v]
            slope, shown = slopes[n, 1, v], squashed[n, 0, v]
            cell = carried[n, 0, v] + slope * leave * (1 - shown * shown)
            carried[n, 0, v] = cell * forget
            gates[n, 0, v] = cell * fresh * enter * (1 - enter)
            gates[n, 1, v] = cell * cells[n, 0, v] * forget * (1 - forget)
            gates[n, 2, v] = cell * enter * (1 - fresh * fresh)
            gates[n, 3, v] = slope * shown * leave * (1 - leave)


@native
def gru(state: Plane, gates: Plane, hidden: Plane, count: int, width: int) -> None:
    for n in range(count):
        for gate in range(2):
            for v in range(width):
                gates[n, gate, v] = sigmoid(gates[n, gate, v] + hidden[n, gate, v])
        for v in range(width):
            gates[n, 2, v] = fresh = tanh(gates[n, 2, v] + gates[n, 0, v] * hidden[n, 2, v])
            state[n, 1, v] = fresh + gates[n, 1, v] * (state[n, 0, v] - fresh)


@native
def gru_back(slopes: Plane, state: Plane, gates: Plane, hidden: Plane, count: int, width: int) -> None:
    """`hidden` is overwritten with its slopes too."""
    for n in range(count):
        for v in range(width):
            slope, reset, update, fresh = slopes[n, 1, v], gates[n, 0, v], gates[n, 1, v], gates[n, 2, v]
            slopes[n, 0, v] += slope * update
            gates[n, 2, v] = inner = slope * (1 - update) * (1 - fresh * fresh)
            gates[n, 1, v] = hidden[n, 1, v] = slope * (state[n, 0, v] - fresh) * update * (1 - update)
            gates[n, 0, v] = hidden[n, 0, v] = inner * hidden[n, 2, v] * reset * (1 - reset)
            hidden[n, 2, v] = inner * reset
