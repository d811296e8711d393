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


@pytest.fixture(scope="session")
def tiny_classifier(tiny_encoder, intents, tmp_path_factory):
    """The folder of that BERT, fine-tuned with its classes in no sorted order."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder, data = tmp_path_factory.mktemp("models") / "tuned", intents(90, seed=5)
    names = ["Weather", "Music", "Money"]
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        tiny_encoder, id2label=dict(enumerate(names))
    )
    tokenizer = AutoTokenizer.from_pretrained(tiny_encoder)
    batch = tokenizer(list(data["text"]), padding=True, return_tensors="pt")
    labels = torch.tensor([names.index(each.title()) for each in data["label"]])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
