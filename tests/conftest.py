import pytest
import trio

from pipeline.testing import run_actors, run_inline

pytest.register_assert_rewrite("tests.stages.meaning")


@pytest.fixture(params=["inline", "actors"])
def run(request):
    """Deltas to steps, under each runner."""
    if request.param == "inline":
        return run_inline
    return lambda deltas, **options: trio.run(lambda: run_actors(deltas, **options))
