import numpy as np
import pytest

from agent_runtime import policy as policies
from agent_runtime.policy import DEFAULT_MODEL, load_policy
from agent_runtime.schema import FEATURES, SCHEMA_KEY
from edgebroker.errors import InvalidInput

QUESTION = np.zeros((2, 3, FEATURES), np.float32), np.ones((2, 3), np.int32)


def test_the_shipped_model_is_small_and_answers():
    assert DEFAULT_MODEL.stat().st_size < 1_000_000
    assert np.shape(load_policy("default").score(*QUESTION)) == (2, 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "a policy is default, nearest"),
        (b"", "not an ONNX model"),
        (DEFAULT_MODEL.read_bytes()[:9000], "not an ONNX model"),
        (
            DEFAULT_MODEL.read_bytes().replace(SCHEMA_KEY.encode(), SCHEMA_KEY.upper().encode()),
            "input schema",
        ),
        (bytes(policies.MAX_MODEL_BYTES + 1), "too large"),
    ],
    ids=["absent", "empty", "cut short", "no schema", "huge"],
)
def test_a_bad_model_file_is_refused(tmp_path, content, message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        load_policy(str(path))


@pytest.mark.parametrize(
    "output", [np.full((2, 5), np.nan, np.float32), np.zeros((2, 4), np.float32), np.zeros((2, 5), str), []]
)
def test_nonsense_is_no_answer(monkeypatch, output):
    model = load_policy("default")
    monkeypatch.setattr(model, "infer", lambda *_: output)
    assert model.score(*QUESTION) is None


def test_an_error_inside_the_model_is_no_answer():
    assert load_policy("default").score(QUESTION[0], QUESTION[1] + 1000) is None


def test_a_slow_model_sits_out_and_then_gets_another_chance(monkeypatch):
    model = load_policy("default")
    monkeypatch.setattr(policies, "SLOW_SECONDS", -1)
    monkeypatch.setattr(policies, "BENCHED_QUESTIONS", 2)
    assert [model.score(*QUESTION) is not None for _ in range(6)] == [True] * 3 + [False] * 2 + [True]
