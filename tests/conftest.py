import pytest

pytest.register_assert_rewrite("corpora")


@pytest.fixture
def run(tmp_path):
    """A ledger folder whose name would break careless SQL, globbing or partition detection."""
    return tmp_path / "step=3" / "it's [a] run*"
