import pytest


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing takes seconds, and has its own tests."""
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
