import pytest
import torch

pytest.register_assert_rewrite("corpora")


@pytest.fixture
def run(tmp_path):
    """A ledger folder whose name would break careless SQL, globbing or partition detection."""
    return tmp_path / "step=3" / "it's [a] run*"


@pytest.fixture(autouse=True)
def seeded():
    """Findings are statistical, so a shuffle that differed from run to run could raise one."""
    torch.manual_seed(0)
