import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_DATA = os.environ.get("UQBENCH_DATA")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep every test away from the user's data, cache and network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UQBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("UQBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("UQBENCH_OFFLINE", "1")
        patch.setenv("UQBENCH_WORKERS", "0")
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. Tests without this fixture share one, and so share trainings."""
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def real_data(monkeypatch):
    """Call it with file stems, such as "mnist-test", to use the caller's UQBENCH_DATA."""

    def require(*stems):
        for stem in stems:
            if not REAL_DATA or not (Path(REAL_DATA) / f"{stem}.npz").exists():
                pytest.skip(f"needs $UQBENCH_DATA/{stem}.npz")
        monkeypatch.setenv("UQBENCH_DATA", REAL_DATA)
        return Path(REAL_DATA)

    return require
