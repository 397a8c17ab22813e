import pytest
from support.log_factories import ImportWorkspace


@pytest.fixture
def workspace(tmp_path):
    """A study directory to import into, and an empty log directory."""
    workspace = ImportWorkspace(tmp_path)
    workspace.log_directory.mkdir()
    return workspace
