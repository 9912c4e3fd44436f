import shutil

import pytest

pytest.register_assert_rewrite("installed", "sharing")

from user import User  # noqa: E402


@pytest.fixture(scope="session")
def user():
    own = User()
    yield own
    shutil.rmtree(own.home)
