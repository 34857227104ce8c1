import pytest
from gpu_check import check


@pytest.mark.long
def test_the_gpu_check_runs_on_a_cpu_at_toy_size(tmp_path, capsys):
    check(tmp_path, True, ["trainer.steps=1"])
    said = capsys.readouterr().out
    assert "step 1: " in said and "gap 0.00" in said and "estimate" in said and "ms a token" in said
