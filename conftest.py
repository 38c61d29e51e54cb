"""Property tests are seeded and quick. HYPOTHESIS_PROFILE=thorough runs 100 times as many."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from stepwell.config import chosen_plugins
from stepwell.errors import DisabledPluginError

common = {
    "deadline": None,
    "database": None,
    "report_multiple_bugs": False,
    "suppress_health_check": list(HealthCheck),
}
settings.register_profile("quick", max_examples=25, derandomize=True, **common)
settings.register_profile("thorough", max_examples=2500, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Tests patch the compiler's insides, which no key covers. Those of the cache turn it on.
os.environ["STEPWELL_CACHE"] = "0"


@pytest.fixture(autouse=True, scope="session")
def _keep_temporary_files_together(tmp_path_factory):
    """Tests of faulty phases leave reproducers behind."""
    tempfile.tempdir = os.environ["TMPDIR"] = str(tmp_path_factory.mktemp("scratch"))
    os.environ["STEPWELL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """With STEPWELL_PLUGINS set, a test that also needs another plugin is left to the full run."""
    try:
        return (yield)
    except DisabledPluginError as error:
        if chosen_plugins() is None:
            raise
        pytest.skip(error.cause)
