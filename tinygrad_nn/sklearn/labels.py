"""Class labels as targets, and outputs as labels."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target, unique_labels
from sklearn.utils.validation import column_or_1d

from ..engine.arrays import Array
from .base import Rows
from .checks import dense, row_weights


class Classifier(ClassifierMixin):  # type: ignore[misc]
    """Targets are class numbers, or for several labels a row, a 0 or 1 for each label.

    Two classes share one output; otherwise each class or label has its own.
    """

    def _labelled_rows(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, *, first: bool, partial: bool
    ) -> Rows:
        y = dense(y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if y.ndim == 2 and (kind := type_of_target(y)) != "multilabel-indicator":
            raise ValueError(
                f"y must hold one label a row, or 0 and 1 in each column; it is {kind}"
            )
        found = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
        if not partial:
            classes = found
        elif classes is not None:
            classes = unique_labels(classes)
        elif first:
            raise ValueError("classes must be passed on the first call to partial_fit")

        if first:
            if len(classes) < 2:
                raise ValueError(f"a classifier needs two classes, but got one class: {classes}")
            self.classes_: Array = classes
            self._multilabel: bool = y.ndim == 2
        elif classes is not None and not np.array_equal(classes, self.classes_):
            raise ValueError(
                f"{'partial_fit' if partial else 'warm_start'} needs the same classes as before, "
                f"{self.classes_}, but got {classes}"
            )
        if y.shape[1:] != ((len(self.classes_),) if self._multilabel else ()):
            raise ValueError(
                f"y has shape {y.shape}, which does not fit the classes {self.classes_}"
            )
        if unknown := set(found.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y has labels {sorted(unknown)} not in the classes {self.classes_}")

        target = (
            (y == y.max()) & (y != 0) if self._multilabel else np.searchsorted(self.classes_, y)
        )
        return Rows(dense(X), target.astype(np.int64), row_weights(sample_weight, len(y)))

    def _check_class_weight(self, partial: bool) -> None:
        if partial and self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all the rows, which partial_fit never sees; pass a '
                "dict, such as one from sklearn.utils.class_weight.compute_class_weight"
            )

    def _weight_of_each_class(self, rows: Rows) -> Array:
        labels = self.classes_[rows.target]
        return np.asarray(compute_class_weight(self.class_weight, classes=self.classes_, y=labels))

    def _output_count(self) -> int:
        return 1 if len(self.classes_) == 2 and not self._multilabel else len(self.classes_)

    def _decide(self, outputs: Array) -> Array:
        if self._multilabel:
            return (outputs > 0).astype(np.int64)
        return np.asarray(
            outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0, np.int64
        )

    def _quality(self, outputs: Array, rows: Rows) -> float:
        hits = (self._decide(outputs) == rows.target).reshape(len(outputs), -1).all(axis=1)
        return float(np.average(hits, weights=rows.weight))

    def predict(self, X: Any) -> Array:
        """The label of each row, or with several labels a row, a 0 or 1 for each."""
        decided = self._decide(self._outputs(X))
        return decided if self._multilabel else self.classes_[decided]
