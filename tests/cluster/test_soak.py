from benchmarks.soak import judge


def test_the_soak_forgives_warming_up_and_a_spike_but_not_a_leak():
    assert judge([*range(70, 100), *[100] * 30, 300, *[101] * 29]) == (100, 101, True)
    assert not judge([100 + sample / 4 for sample in range(90)])[2]
