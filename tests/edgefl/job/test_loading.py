import pytest
from hypothesis import given, settings, strategies as st

from edgefl import EdgeflError
from edgefl.job import Job, load_job


def load(tmp_path, text, *overrides):
    (tmp_path / "job.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_job(tmp_path / "job.toml", overrides)


def test_paths_are_relative_to_the_file(tmp_path):
    job = load(tmp_path, '[model]\nsource = "m.py:build"\n[data]\ntest = "t.npz"', "model.weights=w.safetensors")
    assert (job.model.source, job.data.test) == (f"{tmp_path}/m.py:build", tmp_path / "t.npz")
    assert job.model.weights == tmp_path / "w.safetensors"
    assert load_job(job, ["rounds=2"]) == job.model_copy(update={"rounds": 2})


def test_set_takes_toml_values_and_bare_words(tmp_path):
    job = load(tmp_path, "rounds = 1", "rounds=7", "fleet.codec=int4", "model.args.hidden=[3, 4]", "data.test = false")
    assert (job.rounds, job.fleet.codec, job.model.args, job.data.test) == (7, "int4", {"hidden": [3, 4]}, False)


@pytest.mark.parametrize("name", ["2024", "true", "1e3"])
def test_set_leaves_text_as_text_where_the_key_takes_text(tmp_path, name):
    job = load(tmp_path, "rounds = 1", f"name={name}", f"data.label={name}")
    assert (job.name, job.data.label) == (name, name)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = 'name = "a"\n[training]\nepochs = 2\n'
    assert load(tmp_path, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()) == load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nlearning_rat = 1", "training.learning_rat is not a key. Did you mean learning_rate?"),
        ("[trainig]\nepochs = 1", "Did you mean training?"),
        ("[fleet]\nepochs = 1", "It belongs under [training]."),
        ("[fleet]\nrounds = 1", "Move rounds above the first table."),
        ("[models.a]\nsorce = 'mlp'", "models.a.sorce is not a key. Did you mean source?"),
        ("rounds = 0", "rounds is 0. It should be greater than or equal to 1."),
        ("rounds = true", "rounds is True."),
        ("model = 'lenet'", "model is 'lenet'. It should be a table."),
        ("[fleet]\ncodec = 'int2'", "fleet.codec is 'int2'. It should be 'float32', 'int8', 'int4' or 'compact'."),
        ("[training]\nlearning_rate = nan", "training.learning_rate is nan."),
        ("[training]\noptimizer = 'adam'\nmomentum = 0.9", "Adam has its own"),
        ("name = 'a/#'", "cannot be a job's name"),
        ("[model]\nsource = 'cnn'\n[models.a]\nsource = 'mlp'", "not both"),
        ("rounds = ", "is not valid TOML"),
        ("seed = 1\nrounds =\u00a03\n", r"That line is 'rounds =\xa03'"),
        ("", "holds no keys"),
        (b"name = '\xe9'", "is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_cure(tmp_path, text, message):
    with pytest.raises(EdgeflError) as error:
        load(tmp_path, text)
    assert message in str(error.value)


@pytest.mark.parametrize("override", ["rounds", "=3", "rounds.more=1"])
def test_a_malformed_override_is_refused(tmp_path, override):
    with pytest.raises(EdgeflError, match="--set"):
        load(tmp_path, "rounds = 1", override)


KEYS = [
    f"{name}.{key}" if hasattr(field.annotation, "model_fields") else name
    for name, field in Job.model_fields.items()
    for key in getattr(field.annotation, "model_fields", [""])
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(KEYS), st.text(max_size=6) | st.sampled_from(["-1", "1e999", "[]", "[1]", "{a=1}", "true", "~x/y"])
)
def test_any_override_gives_a_job_or_a_clear_error(key, value):
    try:
        outcome = load_job({}, [f"{key}={value}"])
    except EdgeflError as error:
        outcome = str(error)
    assert (
        isinstance(outcome, Job) or key.rpartition(".")[2] in outcome or "is not a" in outcome or "cannot be" in outcome
    )


@pytest.mark.parametrize(
    "value",
    ["[" * 2000 + "]" * 2000, "[" * 300 + "]" * 300, "{a=" * 2000 + "1" + "}" * 2000, "9" * 5000, "0x" + "f" * 5000],
)
def test_outsize_value_is_refused_without_a_traceback(tmp_path, value):
    (tmp_path / "job.toml").write_text(f"seed = {value}")
    for source, overrides in ((tmp_path / "job.toml", ()), ({}, [f"model.args.hidden={value}"])):
        with pytest.raises(EdgeflError, match="over 32 deep, or a number of over 100 digits"):
            load_job(source, overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.target=rul"], 'data.target needs objective.kind = "regression" or "forecast"'),
        (["objective.kind=regression", "data.horizon=3"], 'data.horizon needs objective.kind = "forecast"'),
        (["objective.kind=forecast", "data.target=x"], "a forecast needs data.target.* and data.window"),
        (["objective.kind=regression", "data.target=x", "data.features=x"], "Give it one role"),
        (["data.channel=name"], "needs data.value"),
    ],
)
def test_data_key_that_would_do_nothing_is_refused(overrides, message):
    with pytest.raises(EdgeflError, match=message):
        load_job({}, overrides)
