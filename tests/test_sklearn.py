"""`TextClassifier`, as scikit-learn uses it."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import palm
from palm.sklearn import TextClassifier
from tests import tiny

TRAIN, TEST = pd.DataFrame(tiny.rows(36, seed=5)), pd.DataFrame(tiny.rows(21, seed=1))


@pytest.fixture(scope="module")
def unfitted(trained):
    return TextClassifier(trained / "model", steps=2, batch_size=8)


@pytest.fixture(scope="module")
def fitted(unfitted):
    return clone(unfitted).fit(TRAIN.text, TRAIN.intent)


def test_it_learns_and_answers_as_its_saved_model_does(fitted, tmp_path):
    assert fitted.classes_.tolist() == ["flight", "food", "hotel"]
    assert fitted.predict(TEST.text).tolist() == TEST.intent.tolist()
    fitted.save(tmp_path / "model")
    saved = palm.load(tmp_path / "model").predict_frame(TEST.text)
    probabilities = fitted.predict_proba(TEST.text)
    assert saved.label.tolist() == TEST.intent.tolist()
    assert probabilities.max(axis=1) == pytest.approx(saved["label.score"].to_numpy())
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert fitted.predict_proba([]).shape == (0, 3)


def test_save_replaces_no_folder_of_the_users(fitted, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(palm.PalmError):
        fitted.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        ([10, 2, -7], -1),
        ([True, False, False], None),
        (["10", "2", "é"], -1),
        ([1.0, 0.0, 5.0], np.nan),
        ([10, 2, 0], pd.NA),
    ],
)
def test_labels_keep_their_type_and_unlabelled_rows_are_no_class(unfitted, values, missing):
    names = dict(zip(tiny.VERBS.values(), values, strict=True))
    y = [missing] * 6 + [names[intent] for intent in TRAIN.intent[6:]]
    model = clone(unfitted).fit(list(TRAIN.text), y)
    assert model.classes_.tolist() == sorted(set(values))
    answers = model.predict(TEST[["text"]]).tolist()
    assert answers == [names[intent] for intent in TEST.intent]
    assert {type(answer) for answer in answers} == {type(values[0])}
    assert model.score(TRAIN.text, y) == 1


def test_in_a_pipeline_a_search_and_cross_validation(unfitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["text"])), unfitted)
    assert cross_val_score(pipeline, TRAIN, TRAIN.intent, cv=2).min() > 0.9
    untrained = clone(unfitted).set_params(learning_rate=0.0, head_learning_rate=0.0)
    search = GridSearchCV(untrained, {"head_start": ["random", "fitted"]}, cv=2, refit=False)
    assert search.fit(TRAIN.text, TRAIN.intent).best_params_ == {"head_start": "fitted"}
    assert list(tmp_path.iterdir()) == []


def test_class_weights_name_labels_in_the_type_of_y(unfitted):
    y = (TRAIN.mood == "positive").astype(int)
    model = clone(unfitted).set_params(class_weights={0: 0}).fit(TRAIN.text, y)
    assert set(model.predict(TRAIN.text)) == {1}


def test_a_pickle_outlives_its_estimator(unfitted):
    model = clone(unfitted).fit(TRAIN.text, TRAIN.mood)
    expected, pickled, folder = model.predict_proba(TEST.text), pickle.dumps(model), model._model
    del model
    gc.collect()
    assert not folder.exists()
    assert np.array_equal(pickle.loads(pickled).predict_proba(TEST.text), expected)


def test_fitting_again_gives_the_same_model_and_order_does_not_matter(unfitted, fitted):
    again = clone(unfitted).fit(TRAIN.text, TRAIN.mood).fit(TRAIN.text, TRAIN.intent)
    assert again.get_params() == unfitted.get_params()
    expected = fitted.predict_proba(TEST.text)
    assert again.predict_proba(TEST.text[::-1])[::-1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ],
)
def test_scikit_learns_checks_that_fit_no_numbers(check):
    getattr(estimator_checks, check)("TextClassifier", TextClassifier())


def test_trainer_keys_are_parameters():
    model = TextClassifier(epochs=2).set_params(seed=3)
    assert is_classifier(model) and "seed=3" in repr(clone(model))
    estimator_checks.check_set_params("TextClassifier", model)
    with pytest.raises(palm.PalmError, match="Did you mean 'epochs'"):
        clone(TextClassifier(epoch=2)).fit(["a", "b"], [0, 1])
    with pytest.raises(ValueError, match="Invalid parameter 'epoch'"):
        model.set_params(epoch=2)
    with pytest.raises(NotFittedError):
        model.save("nowhere")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("one text", [0], "not one str"),
        ([["a", "b"], ["c", "d"]], [0, 1], r"shape \(2, 2\)"),
        (["a", np.nan], [0, 1], "row 2: nan is no text"),
        (["a", "b"], [0, 1, 1], "inconsistent numbers"),
        (["a", "b"], [-1, 1], "-1 marks an unlabelled row"),
        (["a", "b"], [0.5, 1.2], "continuous"),
        (["a", "b"], ["x", 1], "mixes strings"),
        (["a", "b"], ["x", "x "], "are one label"),
        (["a", "b"], np.array(["x", -1]), "the string '-1'"),
        (["a", "b"], None, "requires y"),
    ],
)
def test_bad_data_is_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(X, y)
