import pytest
import trio
from hypothesis import HealthCheck, settings

from pipeline.testing import run_actors, run_inline

pytest.register_assert_rewrite("tests.stages.meaning")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["inline", "actors"])
def run(request):
    """Deltas to steps, under each runner."""
    if request.param == "inline":
        return run_inline
    return lambda deltas, **options: trio.run(lambda: run_actors(deltas, **options))
