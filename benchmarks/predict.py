"""A model.onnx on the native engine against ONNX Runtime: `python -m benchmarks.predict [THREADS]`.

ONNX Runtime has all its optimisations on, is called directly, and takes a batch in the pieces that it is fastest on.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.epoch import CASES, CLASSES
from benchmarks.timing import median_seconds, print_table, timer
from edgefl.compiler import compile_model, read_values, standalone
from edgefl.objectives import Anomaly
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.engines.onnx.session import open_model
from tests.support.frozen import frozen

_BATCH, _SINGLES = 240, 60
RANDOM = np.random.default_rng(0)


def files() -> Iterator[tuple[str, bytes]]:
    for title, (program, values) in {
        "Default, windows of 6×128": frozen((6, 128), outputs=6),
        "Default, a table of 64": frozen((64,), outputs=CLASSES),
        "Default, pictures of 1×28×28": frozen((1, 28, 28), outputs=CLASSES),
        "Default detector, 6×128": frozen((6, 128), Anomaly(), 1),
    }.items():
        weights = np.float32(RANDOM.normal(0, 0.1, values.weights.shape))
        yield title, standalone(program, replace(values, weights=weights), {})
    for case in (CASES[name] for name in ("small-mlp", "mlp", "lenet", "cnn", "ds-cnn", "cnn1d")):
        program = compile_model(module := case.made()[0], case.shape, CLASSES)
        yield case.title, standalone(program, read_values(program, module, 0, 1), {})


def row(title: str, file: bytes, threads: int) -> list[str]:
    ours, session = ModelFile(file, threads=threads, compiles=True), open_model(file, threads)
    x = RANDOM.standard_normal((_BATCH, *ours.shape), np.float32)
    assert ours.is_native
    np.testing.assert_allclose(ours.scores_of(x), session.run(["scores"], {"x": x})[0], rtol=1e-3, atol=0.02)

    def natively(pieces: list[np.ndarray]) -> None:
        for piece in pieces:
            ours.scores_of(piece)

    def by_peer(pieces: list[np.ndarray]) -> None:
        for piece in pieces:
            session.run(["scores"], {"x": piece})

    def timed(run: Callable[[list[np.ndarray]], None], count: int, size: int) -> Callable[[], float]:
        return timer(partial(run, np.split(x[:count], count // size)))

    sizes = [4, 16, 60, _BATCH]
    best = sizes[int(np.argmin(median_seconds([timed(by_peer, _BATCH, size) for size in sizes], 3)))]
    cells = []
    for count, own, theirs in ((_SINGLES, 1, 1), (_BATCH, _BATCH, best)):
        native, peer = median_seconds([timed(natively, count, own), timed(by_peer, count, theirs)], 15)
        cells += [f"{1e6 * native / count:.3g}, {1e6 * peer / count:.3g}", f"{peer / native:.1f}×"]
    return [title, *cells]


if __name__ == "__main__":
    header = ["Model", "Singly: native, ONNX Runtime (µs)", "Ratio", f"In batches of {_BATCH}", "Ratio"]
    print_table(header, (row(*each, int(sys.argv[1]) if sys.argv[1:] else 1) for each in files()))
