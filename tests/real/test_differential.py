from differential import compare


def test_a_thousand_random_programs_agree_between_the_simulator_and_gloo(torch_python, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    agreed, refused = compare(torch_python, "gloo", 1000)
    assert agreed == 1000
    assert refused > 100  # or its verdict would not be under test
