"""The scikit-learn interface of every head: input validation, labels, seeds and devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self, get_type_hints

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, create_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from heads.fitted import FittedHead
from heads.numerics.calibration import fit_temperature
from heads.numerics.precision import exact_inference
from heads.task import Progress, Task

Data = ArrayLike | Tensor
PREDICTION_BLOCK_ROWS = 2048


@dataclass(repr=False, eq=False, kw_only=True)
class Head(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Base class of all heads. A subclass declares typed fields and implements `_fit`.

    Args:
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `FittedHead`.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: The values that each tracked quantity took during fitting, by name.
        details_: The hyperparameters that the fit selected, by name.
        val_answers_: Cross-fitted class indices for `X_val`, `[validation_count]`, if the head
            selected hyperparameters on it. Otherwise None.
        held_out_scores_: Each training row's scores from a fit without its group,
            `[row_count, class_count]`, if the head has them in closed form. Otherwise None.
    """

    # False if the fitted module cannot be saved, so that the head serves only for comparison.
    is_serializable: ClassVar[bool] = True

    device: str | torch.device | None = None
    random_state: int | np.random.RandomState | None = None

    @abstractmethod
    def _fit(self, task: Task) -> FittedHead:
        """Fit on `task` and return the module. `fit` sets its temperature afterwards."""

    def has_held_out_scores(self) -> bool:
        """Return whether `fit` tries to set `held_out_scores_`."""
        return False

    def get_unused_parameters(self) -> dict[str, str]:
        """Return the reason why each ineffective constructor parameter has no effect, by name."""
        return {}

    def check_settings(self, input_names: Sequence[str]) -> None:
        """Validate the parameters against each other and against the inputs, without any data.

        Args:
            input_names: Names of the inputs in column order, such as `["embedding", "hog"]`.

        Raises:
            ValueError: If a setting is invalid. The message starts with the parameter's name.
        """

    def set_input_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Set the parameters that depend on the column layout of `X`. Call it before `fit`.

        Args:
            shapes: Per-image shape of each input, by input name, in column order.
        """

    def build_test_variants(
        self, module: FittedHead, test_features: Tensor
    ) -> dict[str, FittedHead]:
        """Build variants of `module` that use test data, to be reported but never selected.

        The estimator does not have to be fitted.

        Args:
            module: A module that was fitted with this estimator's parameters. It is not modified.
            test_features: Features of the test set, `[row_count, feature_count]`.

        Returns:
            The variants by name. Empty by default.
        """
        return {}

    @classmethod
    @cache
    def get_settings_schema(cls) -> type[BaseModel]:
        """Return a pydantic model that validates constructor arguments against their types."""
        hints = get_type_hints(cls.__init__, include_extras=True)
        hints.pop("return", None)
        # `...` marks a parameter without a default as required.
        fields: dict[str, Any] = {
            name: (hint, getattr(cls, name, ...)) for name, hint in hints.items()
        }
        config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)
        return create_model(cls.__name__, __config__=config, **fields)

    def fit(
        self,
        X: Data,
        y: Data,
        X_val: Data | None = None,
        y_val: Data | None = None,
        progress: Progress | None = None,
        groups: Data | None = None,
    ) -> Self:
        """Fit the head, then the temperature of its probabilities.

        Args:
            X: Training features as an array or tensor, `[row_count, feature_count]`.
            y: Training labels, `[row_count]`.
            X_val: Validation features, `[validation_count, feature_count]`, on which the
                temperature is fitted. Without them, it is fitted on leave-one-out scores if the
                head has them, or else on a sample of `X`.
            y_val: Validation labels, `[validation_count]`. Required with `X_val`.
            progress: Called with the completed and the total number of steps.
            groups: Rows with the same integer, such as the copies of one picture, are held out
                together by a head that scores its own settings, `[row_count]`.

        Returns:
            This estimator.

        Raises:
            ValueError: If a parameter or the data is invalid.
        """
        self.get_settings_schema()(**self.get_params(deep=False))
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together; got only one of them.")
        features = self._validate_features(X, reset=True)
        features = features.to(self.device or features.device)
        self.classes_, class_indices = np.unique(_validate_labels(y, features), return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y must contain at least two classes; got one class: {self.classes_.tolist()}."
            )
        labels = torch.as_tensor(class_indices, device=features.device)
        seed = int(check_random_state(self.random_state).randint(2**31))
        generator = torch.Generator(features.device).manual_seed(seed)
        task = Task(features, labels, len(self.classes_), generator, progress or (lambda *_: None))
        if X_val is not None:
            val_features = self._validate_features(X_val, reset=False).to(features.device)
            val_labels = self._encode_labels(_validate_labels(y_val, val_features)).to(
                features.device
            )
            task = replace(task, validation=replace(task, features=val_features, labels=val_labels))

        if groups is not None:
            group_indices = np.unique(torch.as_tensor(groups).cpu(), return_inverse=True)[1]
            check_consistent_length(features, group_indices)
            task = replace(task, groups=torch.as_tensor(group_indices, device=features.device))

        self.val_answers_: Tensor | None = None
        self.held_out_scores_: Tensor | None = None
        # Held-out scores of some training rows and their labels, if `_fit` has only those.
        self._held_out_sample: tuple[Tensor, Tensor] | None = None
        self.curves_: dict[str, list[float]] = {}
        self.details_: dict[str, float] = {}
        with exact_inference():
            self.module_ = self._fit(task).to(features.device)
            self.module_.temperature = fit_temperature(*self._get_calibration_scores(task))
        return self

    def _get_calibration_scores(self, task: Task) -> tuple[Tensor, Tensor]:
        """Return the least biased scores that are available, and their labels."""
        if task.validation is None and self.held_out_scores_ is not None:
            return self.held_out_scores_, task.labels
        if task.validation is None and self._held_out_sample is not None:
            return self._held_out_sample
        sample = task.validation or task.sample_rows(PREDICTION_BLOCK_ROWS)
        return self.compute_scores(sample.features), sample.labels

    def predict_proba(self, X: Data) -> NDArray[np.floating]:
        """Predict calibrated class probabilities.

        Args:
            X: An array or tensor, `[row_count, feature_count]`.

        Returns:
            `[row_count, class_count]`, with columns in the order of `classes_`.
        """
        check_is_fitted(self, "module_")
        return (
            self._apply_in_blocks(self.module_, self._validate_features(X, reset=False))
            .cpu()
            .numpy()
        )

    def predict(self, X: Data) -> NDArray[Any]:
        """Predict the most probable label of each row.

        Args:
            X: An array or tensor, `[row_count, feature_count]`.

        Returns:
            Elements of `classes_`, `[row_count]`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def compute_scores(self, features: Tensor) -> Tensor:
        """Compute the fitted module's scores in blocks, without validating `features`.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        return self._apply_in_blocks(self.module_.scores, features)

    def _apply_in_blocks(self, function: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        device = self.module_.temperature.device
        with exact_inference():
            blocks = features.split(PREDICTION_BLOCK_ROWS)
            return torch.cat([function(block.to(device)) for block in blocks])

    def _validate_features(self, X: Data, reset: bool) -> Tensor:
        if not isinstance(X, Tensor):
            options = {"dtype": [np.float32, np.float64], "order": "C", "force_writeable": True}
            return torch.from_numpy(validate_data(self, X, reset=reset, **options))
        # scikit-learn's check would copy the tensor to the host.
        if X.ndim != 2 or not X.numel():
            raise ValueError(
                f"X must be a non-empty [samples, features] tensor; got shape {list(X.shape)}."
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        if not torch.stack(X.aminmax()).isfinite().all():
            raise ValueError("Input X contains NaN or infinity.")
        return X.detach() if X.dtype == torch.float64 else X.detach().float()

    def _encode_labels(self, labels: NDArray[Any]) -> Tensor:
        if len(unknown_labels := np.setdiff1d(labels, self.classes_)):
            raise ValueError(
                f"y_val contains classes that are not in y: {unknown_labels.tolist()}."
            )
        return torch.as_tensor(np.searchsorted(self.classes_, labels))


def _validate_labels(y: Data | None, features: Tensor) -> NDArray[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = column_or_1d(y.cpu() if isinstance(y, Tensor) else y, warn=True)
    check_consistent_length(features, labels)
    check_classification_targets(labels)
    return np.asarray(labels)
