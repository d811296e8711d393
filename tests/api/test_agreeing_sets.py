"""Sets from Python agree in their classes, scale and form, or the call stops."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils import data

import uqbench
from uqbench import BadInput, Outputs

NAMES = list("abcde")


@pytest.fixture
def compare(digits, trained):
    def call(model=0, methods=("energy",), **given):
        sets = {"train": digits.train, "test": digits.test, "ood": {"unseen": digits.unseen}}
        return uqbench.compare(trained() if model == 0 else model, methods=methods, **sets | given)

    return call


def scores(run, method="energy"):
    return run.samples.query("method == @method")["uncertainty"].to_numpy()


def metric(run, name, method="energy"):
    return run.results.query("method == @method and metric == @name")["value"].iloc[0]


def skipped(run):
    assert not [each.reason for each in run.record.problems if each.kind == "failed"]
    return {each.method: each.reason for each in run.record.problems if each.kind == "skipped"}


def folder(pairs, without=""):
    """As ImageFolder numbers the classes that it finds."""
    classes = [name for name in NAMES if name not in without]
    kept = torch.tensor([NAMES[label] in classes for label in pairs[1]])
    labels = torch.tensor([classes.index(NAMES[label]) for label in pairs[1][kept]])
    dataset = data.TensorDataset(pairs[0][kept], labels)
    dataset.classes = classes
    return dataset


def labels_of(run):
    return run.inputs["label"][run.inputs["label"] >= 0].tolist()


def renumbered_by_hand(pairs):
    dataset = folder(pairs, "b")
    dataset.target_transform = [0, 2, 3, 4].__getitem__
    dataset.tensors = dataset.tensors[0], pairs[1][pairs[1] != 1]
    return dataset


@pytest.mark.parametrize(
    "form",
    [
        lambda pairs: folder(pairs, "b"),
        lambda pairs: data.DataLoader(data.Subset(folder(pairs, "b"), range(sum(pairs[1] != 1)))),
        lambda pairs: data.ConcatDataset([folder(pairs, "b")]),
        renumbered_by_hand,
    ],
)
def test_a_set_that_lacks_a_class_is_matched_by_name(compare, digits, form):
    run = compare(train=folder(digits.train), test=form(digits.test))
    assert labels_of(run) == [label for label in digits.test[1].tolist() if label != 1]


def test_joined_sets_each_count_through_their_own_classes(compare, trained, digits):
    joined = folder(digits.test, "a") + folder(digits.validation, "d")
    truth = [x for x in digits.test[1] if x != 0] + [x for x in digits.validation[1] if x != 3]
    rows = range(len(joined) - 1, 0, -3)
    loader = data.DataLoader(data.Subset(joined, rows), 16, sampler=range(10, len(rows)))
    run = compare(train=folder(digits.train), test=loader, shift={"same": joined})
    assert labels_of(run)[: len(rows) - 10] == [truth[row] for row in rows][10:]
    with torch.no_grad():
        predicted = trained().eval()(torch.stack([x for x, _ in joined])).argmax(dim=1)
    shifted = run.table("shift").query("dataset == 'same'")["accuracy"]
    assert shifted.iloc[0] == pytest.approx((predicted == torch.tensor(truth)).float().mean())


def test_where_no_set_has_every_class_the_names_must_be_given(compare, digits):
    with pytest.raises(BadInput, match=r"not the first 4\. Pass `classes`"):
        compare(train=None, test=folder(digits.test, "d"))
    run = compare(train=None, test=folder(digits.test, "d"), classes=NAMES)
    assert labels_of(run) == [label for label in digits.test[1].tolist() if label != 3]
    assert metric(compare(train=None, test=folder(digits.test, "e")), "accuracy") > 0.9


def test_a_class_that_only_the_test_set_has_is_named_or_stops(compare, trained, digits):
    sets = {"train": folder(digits.train, "e"), "test": folder(digits.test)}
    warnings = [each.reason for each in compare(methods=["knn"], **sets).record.problems]
    assert any("nothing of e, which the methods that fit" in each for each in warnings)
    narrow = trained()
    narrow.fc = nn.Linear(16, 4)
    with pytest.raises(BadInput, match="training data lacks: 'e'"):
        compare(narrow, **sets)
    with pytest.raises(BadInput, match="label 4, but with 4 logits"):
        compare(narrow, train=folder(digits.train, "e").tensors)


class Table:
    """As a Hugging Face Dataset gives its rows: dictionaries of Python lists."""

    def __init__(self, names=None, **columns):
        self.columns = columns
        self.features = {"label": SimpleNamespace(names=names)} if names else {}

    def __len__(self):
        return len(next(iter(self.columns.values())))

    def __getitem__(self, row):
        return {name: column[row] for name, column in self.columns.items()}


def table(pairs, names):
    labels = [names.index(NAMES[label]) for label in pairs[1]]
    return Table(names, pixel_values=pairs[0].tolist(), label=labels)


def test_id2label_gives_the_order_of_the_logits(compare, trained, digits):
    model, order = trained(), list("badce")
    model.config = SimpleNamespace(id2label={at: name.upper() for at, name in enumerate(NAMES)})
    sets = {"train": table(digits.train, order), "test": table(digits.test, order)}
    run = compare(model, **sets)
    assert labels_of(run) == digits.test[1].tolist()
    assert run.record.benchmarks["data"].classes == NAMES
    np.testing.assert_allclose(scores(run), scores(compare()), 1e-5)
    model.config.id2label[4] = "other"
    with pytest.raises(BadInput, match=r"`id2label`.*Pass `classes`"):
        compare(model, **sets)
    assert labels_of(compare(model, classes=NAMES, **sets)) == digits.test[1].tolist()


@pytest.mark.parametrize(
    ("row", "message"),
    [([1, 1, 0, 0, 0], "2 ones"), ([0] * 5, "0 ones"), ([0.9, 0.1, 0, 0, 0], "values other")],
)
def test_a_row_of_labels_must_have_a_single_one(compare, digits, row, message):
    labels = nn.functional.one_hot(digits.test[1]).float()
    assert labels_of(compare(test=(digits.test[0], labels))) == digits.test[1].tolist()
    labels[7] = torch.tensor(row)
    with pytest.raises(BadInput, match=f"input 7 of test has {message}"):
        compare(test=(digits.test[0], labels))


@pytest.mark.parametrize("key", ["test", "validation", "validation_ood", "ood", "shift"])
@pytest.mark.parametrize(
    ("scale", "found"), [(lambda x: 255 * x, "0 to 255"), (lambda x: 2 * x - 1, "-1 to 1")]
)
def test_every_set_must_have_the_scale_of_train(compare, digits, key, scale, found):
    other = scale(digits.validation[0]), digits.validation[1]
    with pytest.raises(BadInput, match=f"{key}.* from {found}, and those of train from 0 to 1"):
        compare(**{key: {key: other} if key in ("ood", "shift") else other})


def test_a_detector_refuses_another_scale_and_scores_noise(trained, digits, tmp_path):
    uqbench.fit("energy", model := trained().eval(), validation=digits.validation).save(tmp_path)
    detector = uqbench.load_detector(tmp_path, model=model)
    for other in (255 * digits.unseen[:1], 2 * digits.unseen - 1):
        with pytest.raises(BadInput, match="not preprocessed alike"):
            detector.predict(other)
    with pytest.raises(BadInput, match=r"fails on the batch, torch\.uint8"):
        detector.predict(digits.unseen.byte())
    noise = torch.randn(50, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    expected = -model(noise).logsumexp(dim=1).detach()
    np.testing.assert_allclose(detector.score(noise).uncertainty, expected, 1e-4)


def test_rows_of_features_may_have_any_scale_but_not_any_width(compare, trained, digits):
    model = nn.Sequential(nn.Unflatten(1, (1, 8, 8)), trained()).eval()
    sets = {"train": None, "test": (digits.test[0].flatten(1), digits.test[1])}
    run = compare(model, ood={"large": (large := 255 * digits.unseen.flatten(1))}, **sets)
    np.testing.assert_allclose(scores(run)[150:], -model(large).logsumexp(1).detach(), 1e-4)
    for other in (large[:, :60], large.byte()):
        with pytest.raises(BadInput, match=r"fails on the OoD set other, torch\..*preprocessed"):
            compare(model, ood={"other": other}, **sets)


class Flipping(data.TensorDataset):
    def transform(self, image):
        return image.flip(2) if torch.rand(()) < 0.5 else image

    def __getitem__(self, row):
        return self.transform(self.tensors[0][row]), self.tensors[1][row]


def test_only_the_training_images_may_be_augmented(compare, trained, digits):
    torch.manual_seed(0)
    assert (scores(compare(train=Flipping(*digits.train))) == scores(compare())).all()
    validation = data.Subset(Flipping(*digits.validation), range(100))
    with pytest.raises(BadInput, match=r"validation change each time.*without augmentation"):
        uqbench.fit("energy", trained(), validation=validation)


@pytest.fixture(scope="module")
def logits(trained, digits):
    with torch.no_grad():
        return [trained().eval()(each) for each in (digits.test[0], digits.unseen)]


FORMS = {
    "logits": lambda x: x,
    "probabilities": lambda x: x.softmax(dim=1),
    "log-probabilities": lambda x: x.log_softmax(dim=1),
    "values from 0 to 1": torch.sigmoid,
}


@pytest.mark.parametrize("form", [*FORMS][1:])
@pytest.mark.parametrize("order", [1, -1])
def test_outputs_must_have_one_form(logits, digits, tmp_path, form, order):
    forms, labels = ["logits", form][::order], digits.test[1]
    inside, outside = (FORMS[name](each) for name, each in zip(forms, logits, strict=True))
    message = f"holds {forms[1]}, but .* holds {forms[0]}"
    with pytest.raises(BadInput, match=message):
        uqbench.compare(test=Outputs(None, inside, labels), ood={"a": Outputs(None, outside)})
    np.savez(one := tmp_path / "one.npz", logits=inside, labels=labels)
    np.savez(other := tmp_path / "other.npz", logits=outside)
    both = {"train_logits": inside, "test_logits": outside}
    np.savez(tmp_path / "both.npz", **both, train_labels=labels, test_labels=labels[:100])
    for train in (one, tmp_path / "both.npz"):
        with pytest.raises(BadInput, match=message):
            uqbench.run(train=train, ood=[other], out=tmp_path / "out")
    if forms[0] != "values from 0 to 1":
        detector = uqbench.fit("softmax", validation=Outputs(None, inside, labels))
        with pytest.raises(BadInput, match=message):
            detector.predict(Outputs(None, outside))


def test_probabilities_go_with_their_logarithms_and_give_no_energy(logits, digits):
    test = Outputs(None, logits[0].softmax(dim=1), digits.test[1])
    ood = {"a": Outputs(None, logits[1].log_softmax(dim=1))}
    run = uqbench.compare(test=test, ood=ood, methods=["softmax", "energy", "max-logit"])
    expected = torch.distributions.Categorical(logits=torch.cat(logits).double()).entropy()
    np.testing.assert_allclose(scores(run, "softmax"), expected, 1e-3, 1e-5)
    assert [*skipped(run)] == ["energy", "max-logit"]


def test_one_row_of_logits_may_be_normalised_by_chance(logits, digits):
    row = logits[1][:1].log_softmax(dim=1) + 0.01
    test, ood = Outputs(None, logits[0], digits.test[1]), {"a": Outputs(None, row)}
    run = uqbench.compare(test=test, ood=ood, methods=["energy"])
    assert scores(run)[-1] == pytest.approx(-0.01, abs=1e-5)


def test_a_file_from_another_classifier_is_refused(tmp_path):
    features, weight = np.random.default_rng(0).normal(size=(2, 40, 3))
    arrays = {"features": features, "labels": (features @ weight[:2].T).argmax(axis=1)}
    np.savez(tmp_path / "a.npz", head_weight=weight[:2], **arrays)
    np.savez(tmp_path / "b.npz", features=features, logits=features @ weight[2:4].T)
    with pytest.raises(BadInput, match="same classifier"):
        uqbench.run(train=tmp_path / "a.npz", ood=[tmp_path / "b.npz"], out=tmp_path / "out")


class Stream(data.IterableDataset):
    def __init__(self, items, needs_a_worker=False):
        self.items, self.needs_a_worker = items, needs_a_worker

    def __iter__(self):
        if not self.needs_a_worker:
            return iter(self.items)
        worker = data.get_worker_info()
        return iter(self.items[worker.id :: worker.num_workers])


@pytest.mark.parametrize(
    "form",
    [
        lambda items: data.DataLoader(Stream(items), 16, num_workers=2),
        lambda items: data.DataLoader(Stream(items, needs_a_worker=True), 16, num_workers=2),
        lambda items: Stream(iter(items)),
        lambda items: data.DataLoader(
            items + items, 16, sampler=data.WeightedRandomSampler([0] * 150 + [2] * 150, 99)
        ),
        lambda items: Table(
            pixel_values=[x.tolist() for x, _ in items], label=[y for _, y in items]
        ),
        lambda items: [{"image": 255 * x, "pixel_values": x, "label": y} for x, y in items],
        lambda items: [
            {"image": Image.new("L", (3, 1 + y)), "pixel_values": x, "label": y} for x, y in items
        ],
    ],
)
def test_each_preprocessed_input_is_scored_once(compare, trained, digits, form):
    items = [(x, int(y)) for x, y in zip(*digits.test, strict=True)]
    run = compare(train=None, test=form(items))
    with torch.no_grad():
        expected = -trained().eval()(torch.cat([digits.test[0], digits.unseen])).logsumexp(dim=1)
    np.testing.assert_allclose(scores(run), expected, 1e-4)


class Text(nn.Module):
    """A small transformer, which learns of its padding in one of the usual ways."""

    def __init__(self, how):
        super().__init__()
        torch.manual_seed(0)
        self.how, self.embedding = how, nn.Embedding(20, 32, 0 if how != "zeros" else None)
        self.encoder = nn.TransformerEncoderLayer(32, 2, 24, batch_first=True)
        self.mix, self.fc = nn.Conv1d(32, 8, 1), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask=None):
        real = input_ids != 0 if attention_mask is None else attention_mask
        if self.how == "lengths":
            real = torch.arange(input_ids.shape[1]) < attention_mask[:, None]
        real = ~real if self.how == "inverse" else real.bool() | (self.how == "unmasked")
        tokens = self.mix(self.encoder(self.embedding(input_ids), src_key_padding_mask=~real).mT)
        return 20 * self.fc((tokens * real[:, None]).sum(dim=2) / real.sum(dim=1, keepdim=True))


def sentences(how, width, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths, ids = (torch.randint(1, 20, x, generator=generator) for x in ([120], [120, 32]))
    ids = (ids * (torch.arange(32) < lengths[:, None] + 1))[:, :width]
    if how in ("mask", "left"):
        ids = ids if how == "mask" else ids.flip(1)
        return {"input_ids": ids, "attention_mask": (ids != 0).long()}
    return {"inverse": (ids, ids == 0), "lengths": (ids, lengths + 1)}.get(how, ids)


def text_sets(how):
    model = Text(how).eval()

    def labelled(inputs):
        given = inputs.values() if isinstance(inputs, dict) else inputs
        with torch.no_grad():
            margin = model(*([inputs] if torch.is_tensor(inputs) else given)).diff()[:, 0]
            model.fc.bias[1] -= margin.median() / 20 * (inputs is train)
        return listed(inputs, (margin > margin.median()).long())

    def listed(inputs, labels):
        if isinstance(inputs, tuple):
            return list(zip(zip(*inputs, strict=True), labels, strict=True))
        return inputs, labels

    train, ood = sentences(how, 24, 0), listed(sentences(how, 32, 1), torch.zeros(120))
    sets = {"train": labelled(train), "test": labelled(sentences(how, 24, 1)), "ood": {"a": ood}}
    return model, sets


@pytest.mark.parametrize("how", ["mask", "left", "inverse", "lengths", "declared", "zeros"])
def test_padding_is_no_position(how):
    model, sets = text_sets(how)
    run = uqbench.compare(model, methods=(methods := ["layer-mahalanobis", "gram"]), **sets)
    for method in methods:
        found = scores(run, method)
        np.testing.assert_allclose(found[120:], found[:120], 1e-2, 1e-2)
        assert metric(run, "auroc", method) == pytest.approx(0.5, abs=0.02)


def test_a_layers_mean_is_over_the_real_tokens_alone():
    class Mean(uqbench.Layered):
        def uncertainty(self, outputs):
            return outputs.layers["embedding"][:, 0]

    model, sets = text_sets("zeros")
    found = scores(uqbench.compare(model, methods={"m": Mean(layers="embedding")}, **sets), "m")
    expected = [model.embedding(ids[ids != 0])[:, 0].mean().item() for ids in sets["test"][0]]
    np.testing.assert_allclose(found[:120], expected, 1e-4, 1e-6)


def test_columns_of_uneven_lists_are_padded_under_their_mask():
    model, sets = text_sets("mask")
    padded, labels = sets["test"]
    ids = [row[row != 0].tolist() for row in padded["input_ids"]]
    uneven = Table(input_ids=ids, attention_mask=[[1] * len(x) for x in ids], label=labels.tolist())
    found = scores(uqbench.compare(model, methods=["energy"], **sets | {"test": uneven}))
    np.testing.assert_allclose(found[:120], -model(**padded).logsumexp(1).detach(), 1e-3, 1e-4)


def test_a_model_that_sees_its_padding_needs_one_length():
    model, sets = text_sets("unmasked")
    with pytest.raises(BadInput, match="lengths from 24 to 32"):
        uqbench.compare(model, methods=["energy"], **sets)
    detector = uqbench.fit("energy", model, validation=sets["test"])
    with pytest.raises(BadInput, match="Pad the batch to 24 tokens"):
        detector.predict(sets["ood"]["a"][0])


@pytest.mark.parametrize("how", ["mask", "left", "zeros"])
def test_a_sentence_leaks_whatever_its_padding(how):
    model, sets = text_sets(how)
    validation = sentences(how, 32, 0), sets["train"][1]
    with pytest.raises(BadInput, match="120 of 120 inputs in the validation split are identical"):
        uqbench.fit("energy", model, train=sets["train"], validation=validation)
