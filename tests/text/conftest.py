import pytest

import uqbench


@pytest.fixture(scope="session")
def tables(tmp_path_factory, intents):
    """A folder with intents.csv, and chatter.csv on another topic."""
    folder = tmp_path_factory.mktemp("texts")
    intents(240).to_csv(folder / "intents.csv", index=False)
    intents(40, 1, ["animals"])[["text"]].to_csv(folder / "chatter.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def run_on(tables, tiny_encoder, tmp_path_factory):
    """Run on those tables with the tiny encoder, but for the keys given."""

    def run(**keys):
        usual = {"train": tables / "intents.csv", "ood": tables / "chatter.csv"}
        usual |= {} if "checkpoint" in keys else {"backbone": f"hf:{tiny_encoder}"}
        result = uqbench.run(**usual | {"out": tmp_path_factory.mktemp("run")} | keys)
        assert [each.reason for each in result.record.problems if each.kind == "failed"] == []
        return result

    return run
