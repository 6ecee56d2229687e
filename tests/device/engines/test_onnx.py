from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from edgefl.compiler import compile_model, read_values
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_device.engines import OnnxEngine, batches
from edgefl_device.engines.augment import augmented, dropout_mask, sample_keys
from edgefl_device.program import Mask
from edgefl_device.support.shuffle import shuffled
from tests.support.training import CLASSES, Net, assert_same_state, random_samples, torch_training, with_head

SHAPE = (2, 6, 6)
DATA = random_samples(23, SHAPE)
RECIPE = TrainingConfig(seed=4, epochs=2, batch_size=5, learning_rate=0.05)


def prepared(*layers, shape=SHAPE, **options):
    torch.manual_seed(0)
    module = with_head(shape, *layers)
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -0.3, 0.3)
    program = compile_model(module, shape, CLASSES, **options)
    return module, OnnxEngine(program), read_values(program, module, 0, 1)


@pytest.fixture(scope="module")
def plain():
    return prepared(nn.Conv2d(2, 2, 3), nn.Tanh())


@pytest.fixture(scope="module")
def batch_norm():
    return prepared(nn.Flatten(), nn.Linear(72, 4), nn.BatchNorm1d(4), nn.Tanh())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.1, "epochs": 4},
        {"optimizer": Optimizer.ADAM, "learning_rate": 0.01, "weight_decay": 0.1, "epochs": 4},
        {"batch_size": 100},
    ],
)
def test_epochs_with_a_short_last_batch_equal_torchs(plain, settings):
    module, engine, values = plain
    config, before = replace(RECIPE, **settings), values.weights.copy()
    trained, (expected, loss) = engine.train(values, DATA, config), torch_training(module, DATA, config)
    assert_same_state(engine.program, module, trained.values, expected)
    assert trained.loss == pytest.approx(loss, abs=1e-5)
    assert trained.steps == config.epochs * -(-23 // config.batch_size)
    np.testing.assert_array_equal(values.weights, before)


@pytest.mark.parametrize("settings", [{"momentum": 0.5}, {"optimizer": Optimizer.ADAM, "learning_rate": 0.01}])
def test_proximal_term_and_correction_are_gradients_of_their_losses(plain, settings):
    module, engine, values = plain
    config = replace(RECIPE, proximal=0.7, weight_decay=0.01, **settings)
    correction = np.linspace(-0.2, 0.2, len(values.weights), dtype=np.float32)

    def extra_loss(module, x, y):
        weights = parameters_to_vector(module.parameters())
        return 0.7 / 2 * (weights - torch.from_numpy(values.weights)).square().sum() + weights @ torch.tensor(
            correction
        )

    trained = engine.train(values, DATA, config, correction=correction)
    assert_same_state(engine.program, module, trained.values, torch_training(module, DATA, config, extra_loss)[0])


def test_prototypes_pull_the_features_of_the_classes_that_have_one():
    module, engine, values = prepared(nn.Conv2d(2, 2, 5), nn.Tanh(), prototypes=True)
    prototypes = np.array([np.ones(8), np.full(8, np.nan), np.linspace(-1, 1, 8)], np.float32)
    config = replace(RECIPE, prototype_weight=3.0)

    def extra_loss(module, x, y):
        features = module[:-1](x)
        return 3 * nn.functional.mse_loss(features, torch.where(y[:, None] == 1, features, torch.tensor(prototypes)[y]))

    trained = engine.train(values, DATA, config, prototypes=prototypes)
    expected, loss = torch_training(module, DATA, config, extra_loss)
    assert_same_state(engine.program, module, trained.values, expected)
    assert trained.loss == pytest.approx(loss, abs=1e-5)
    assert_same_state(
        engine.program, module, engine.train(values, DATA, config).values, torch_training(module, DATA, config)[0]
    )


def test_cached_features_train_the_head_alone():
    module, engine, values = prepared(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), cached_features=True)
    features = replace(DATA, values=engine.forward(values, DATA.values)[1])
    trained = engine.train(values, features, RECIPE)
    module.eval()[:-1].requires_grad_(False)
    assert_same_state(engine.program, module, trained.values, torch_training(module, DATA, RECIPE)[0])


def test_running_statistics_follow_torchs_over_many_steps(batch_norm):
    module, engine, values = batch_norm
    config = replace(RECIPE, batch_size=8)
    trained = engine.train(values, DATA, config)
    assert_same_state(engine.program, module, trained.values, torch_training(module, DATA, config)[0])


def test_batch_of_one_under_batch_norm_trains_and_leaves_the_statistics(batch_norm):
    _, engine, values = batch_norm
    trained = engine.train(values, DATA.subset(np.arange(1)), replace(RECIPE, epochs=1)).values
    assert np.isfinite(trained.weights).all() and (trained.weights != values.weights).any()
    np.testing.assert_array_equal(trained.buffers, [*values.buffers[:-1], 1])


def test_dropout_uses_the_specified_masks():
    module, engine, values = prepared(nn.Conv2d(2, 4, 3), nn.Dropout2d(0.25), nn.Flatten(), nn.Dropout(0.5))
    assert engine.program.masks == (Mask(4, 0.75), Mask(64, 0.5))
    config = replace(RECIPE, epochs=1, batch_size=23)
    keys = sample_keys(config.seed, 0, shuffled(23, config.seed, 0))
    first, second = (torch.from_numpy(dropout_mask(keys, *each)) for each in enumerate(engine.program.masks))
    module[1], module[3] = Net(lambda _, x: x * first[:, :, None, None] / 0.75), Net(lambda _, x: x * second / 0.5)
    trained = engine.train(values, DATA, config)
    assert_same_state(engine.program, module, trained.values, torch_training(module, DATA, config)[0])


def test_augmentation_reaches_the_model(plain):
    module, engine, values = plain
    config = replace(RECIPE, epochs=1, crop=1, flip=True)
    changed = replace(DATA, values=augmented(DATA.values, sample_keys(config.seed, 0, np.arange(23)), 1, True))
    trained = engine.train(values, DATA, config)
    assert_same_state(engine.program, module, trained.values, torch_training(module, changed, config)[0])


@pytest.mark.parametrize(("micro_batch", "chunk"), [(1, 1), (2, 2000), (3, 1 << 16)])
def test_micro_batches_give_the_same_result_dropout_and_all(monkeypatch, micro_batch, chunk):
    attention = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.3)
    time_first = Net(lambda net, x: net.inner(x.flatten(1, 2).transpose(0, 1)).transpose(0, 1), inner=attention)
    _, engine, values = prepared(time_first)
    config = replace(RECIPE, momentum=0.9, batch_size=7, flip=True)
    whole = engine.train(values, DATA, config)
    monkeypatch.setattr(batches, "_CHUNK_VALUES", chunk)
    pieces = engine.train(values, DATA, config, micro_batch=micro_batch)
    np.testing.assert_allclose(pieces.values.weights, whole.values.weights, atol=1e-5)
    assert (pieces.steps, pieces.loss) == (whole.steps, pytest.approx(whole.loss))


@pytest.mark.parametrize(("sample_bytes", "size"), [(1000, 64), (1 << 20, 22), (16 << 20, 8), (1 << 30, 1)])
def test_large_samples_run_in_even_pieces(plain, sample_bytes, size):
    assert OnnxEngine(replace(plain[1].program, sample_bytes=sample_bytes)).piece_size(64) == size


def test_micro_batches_are_refused_under_batch_norm(batch_norm):
    _, engine, values = batch_norm
    with pytest.raises(EdgeflError, match="BatchNorm needs each batch whole"):
        engine.train(values, DATA, RECIPE, micro_batch=2)


@pytest.mark.parametrize("settings", [{}, {"momentum": 0.9}, {"optimizer": Optimizer.ADAM}])
def test_step_changes_add_up_to_the_update(plain, settings):
    _, engine, values = plain
    changes = []
    trained = engine.train(values, DATA, replace(RECIPE, **settings), on_step=lambda each: changes.append(each.copy()))
    assert len(changes) == trained.steps
    np.testing.assert_allclose(sum(changes), trained.values.weights - values.weights, atol=1e-6)


def test_stop_and_max_steps_end_after_whole_steps(plain):
    _, engine, values = plain
    limited = engine.train(values, DATA, replace(RECIPE, max_steps=1))
    stopped = engine.train(values, DATA, RECIPE, micro_batch=2, stop=lambda: True)
    assert (limited.steps, stopped.steps) == (1, 1)
    np.testing.assert_allclose(stopped.values.weights, limited.values.weights, atol=1e-6)
    assert engine.train(values, DATA, replace(RECIPE, max_steps=7)).steps == 7


def test_forward_normalises_and_takes_any_number_of_samples(plain):
    module, engine, _ = plain
    engine = OnnxEngine(replace(engine.program, sample_bytes=1 << 30))
    values = read_values(engine.program, module, [1, 2], [3, 4])
    normal = (torch.from_numpy(DATA.values) - torch.tensor([1, 2]).view(2, 1, 1)) / torch.tensor([3, 4]).view(2, 1, 1)
    scores, features = engine.forward(values, DATA.values)
    np.testing.assert_allclose(scores, module(normal).detach(), atol=1e-5)
    np.testing.assert_allclose(features, module[:-1](normal).detach(), atol=1e-5)
    assert engine.forward(values, DATA.values[:0])[0].shape == (0, CLASSES)


def test_threads_and_a_named_provider_give_the_same_result(plain):
    _, engine, values = plain
    other = OnnxEngine(engine.program, threads=2, provider="cpu").train(values, DATA, RECIPE)
    np.testing.assert_allclose(other.values.weights, engine.train(values, DATA, RECIPE).values.weights, atol=1e-6)


def test_missing_provider_is_named(plain):
    with pytest.raises(EdgeflError, match=r'no execution provider "tpu", only .*cpu'):
        OnnxEngine(plain[1].program, provider="tpu")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.subset(np.arange(0)), {}, "no samples"),
        (replace(DATA, labels=DATA.labels - 1), {}, "not one of the model's 3 classes"),
        (replace(DATA, values=DATA.values[:, :1]), {}, r"shape \[2, 6, 6\], not \[1, 6, 6\]"),
        (DATA, {"correction": np.ones(1, np.float32)}, "correction has 1 values"),
        (DATA, {"prototypes": np.ones((3, 32), np.float32)}, "without the prototype loss"),
    ],
)
def test_what_does_not_fit_the_program_is_refused(plain, data, options, message):
    _, engine, values = plain
    with pytest.raises(EdgeflError, match=message):
        engine.train(values, data, replace(RECIPE, prototype_weight=1), **options)


def test_values_of_another_program_are_refused(plain, batch_norm):
    with pytest.raises(EdgeflError, match="weight values"):
        plain[1].train(batch_norm[2], DATA, RECIPE)


def test_graph_that_does_not_load_is_a_clear_error(plain):
    _, engine, values = plain
    graphs = {name: graph.replace(b"Tanh", b"Nope") for name, graph in engine.program.graphs.items()}
    with pytest.raises(EdgeflError, match="Nope"):
        OnnxEngine(replace(engine.program, graphs=graphs)).train(values, DATA, RECIPE)
