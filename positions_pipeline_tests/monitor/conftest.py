import pytest

from positions_pipeline_tests.support.board import Board, troubled_firm
from positions_pipeline_tests.support.project import Project


@pytest.fixture(scope="session")
def troubled(tmp_path_factory):
    """Shared, so a test that changes anything works on a copy."""
    return troubled_firm(Project(tmp_path_factory.mktemp("troubled")))


@pytest.fixture(scope="session")
def troubled_board(troubled):
    return Board(troubled)
