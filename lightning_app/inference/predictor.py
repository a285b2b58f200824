"""Using a saved model from Python."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, islice, tee
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.decoding.decoder import DecodedImage, Decoder
from datamodules.errors import DataError
from datamodules.inputs import Images, list_image_paths, prepare_sources
from heads.numerics.precision import exact_inference
from lightning_app.devices import select_device
from lightning_app.errors import ConfigError, ModelError, build_unknown_name_error
from lightning_app.inference.deferral import Policy, Probabilities, rank_classes
from lightning_app.inference.pipeline import require_finite
from lightning_app.inference.serialization import SavedModel
from lightning_app.log import log_warning

BATCH_PIXELS = 32 * 224 * 224
# Images are decoded in chunks, because a decoder beside the network stalls all of torch's threads.
MAX_CHUNK_BATCHES, MAX_CHUNK_IMAGES = 8, 256

Reason = Literal["", "low_confidence", "out_of_distribution"]


@dataclass(frozen=True)
class Answer:
    """The decision on one image.

    Attributes:
        label: The best class, whatever the decision.
        confidence: Its probability.
        decision: "accept", or "defer" if a person should decide.
        candidates: The plausible classes, best first. For an accepted image, its label alone.
        top: The `top_k` best classes and their probabilities.
        reason: Why the image is deferred, or "" if it is accepted. "out_of_distribution" means that
            it is unlike the training images, whatever the confidence.
    """

    label: str
    confidence: float
    decision: Literal["accept", "defer"]
    candidates: list[str]
    top: dict[str, float]
    reason: Reason = ""


class Prediction(NamedTuple):
    """One image's probabilities, `[class_count]`, and whether it is unlike the training images."""

    probabilities: Probabilities
    is_foreign: bool


class Predictor:
    """A saved model, as `lightning_app.load` returns it. Several threads may share one.

    The argument `images` of its methods is one image or any iterable of them. An image is a path,
    the bytes of a file, a binary file object, a PIL image, an array `[H, W]` or `[H, W, C]`, or a
    tensor of those shapes or `[C, H, W]`. A directory stands for the images that `list_images`
    finds in it. The argument `classifier` is one of `classifiers`, by default `selected`.

    Args:
        run: The run directory, or its `model` directory.
        device: A torch device name, or "auto".
        trust_code: Allow the model to import and run user-defined code.
        page: The page to read from files with several, counted from 1; by default the run's.

    Attributes:
        classes: The class names, in the order of the probabilities.
        classifiers: The names of the saved classifiers.
        selected: The name of the default classifier.
        decoder: Decodes images as the run did.
    """

    def __init__(
        self,
        run: str | PathLike[str],
        device: str = "auto",
        trust_code: bool = False,
        page: int | None = None,
    ) -> None:
        if page is not None and not (isinstance(page, int) and page >= 1):
            raise ConfigError(f"page must be an integer of at least 1; got {page!r}.")
        self.model = model = SavedModel.open(Path(run).expanduser(), trust_code)
        if model.manifest.selected is None:
            raise ModelError(f"{run} has no classifier yet. Finish it with resume=true.")
        self.manifest, self.device = model.manifest, select_device(device)
        self.pipeline = model.pipeline.to(self.device)
        self.classes, self.selected = model.manifest.classes, model.manifest.selected
        self.classifiers = list(model.manifest.classifiers)
        self.decoder = Decoder(
            self.manifest.image_size,
            self.manifest.channels,
            intensity_ranges=self.manifest.intensity_ranges,
            page=page or self.manifest.page,
        )
        self._has_warned_of_scaling = False

    def predict(self, images: Images, classifier: str | None = None) -> list[str]:
        """Return the best class of each image. An unreadable image raises `DataError`."""
        rows = self._iterate_predictions(images, classifier, detect_foreign=False)
        return [self.classes[row.probabilities.argmax()] for row in rows]

    def predict_proba(self, images: Images, classifier: str | None = None) -> Probabilities:
        """Return the probabilities, `[image_count, class_count]`, in the order of `classes`."""
        predictions = self._iterate_predictions(images, classifier, detect_foreign=False)
        rows = [prediction.probabilities for prediction in predictions]
        return np.array(rows, np.float32).reshape(len(rows), len(self.classes))

    def decide(
        self,
        images: Images,
        classifier: str | None = None,
        target_accuracy: float | None = None,
        top_k: int = 1,
    ) -> list[Answer]:
        """Accept or defer each image.

        Args:
            images: One image, or an iterable of them.
            classifier: By default, the selected one.
            target_accuracy: The accuracy that accepted answers should reach; by default the run's.
            top_k: How many classes `Answer.top` holds.
        """
        if top_k < 1:
            raise ConfigError(f"top_k must be at least 1; got {top_k}.")
        policy = self.policy(classifier, target_accuracy)
        rows = self._iterate_predictions(images, classifier, detect_foreign=True)
        return [self.build_answer(row, policy, top_k) for row in rows]

    def policy(self, classifier: str | None = None, target_accuracy: float | None = None) -> Policy:
        """Return the rule by which `decide` accepts or defers, for the same arguments."""
        return self.model.fit_policy(self.resolve_classifier(classifier), target_accuracy)

    def stream(
        self, images: Images, classifier: str | None = None
    ) -> Iterator[Probabilities | str]:
        """Yield each image's probabilities (`[class_count]`), or the reason why it is unreadable.

        The order is that of `images`, and the memory use is bounded.
        """
        outcomes = self.stream_predictions(images, classifier, detect_foreign=False)
        return (item if isinstance(item, str) else item.probabilities for item in outcomes)

    def stream_predictions(
        self, images: Images, classifier: str | None = None, detect_foreign: bool = True
    ) -> Iterator[Prediction | str]:
        """Like `stream`, but yield what `build_answer` takes."""
        return self._classify_sources(
            self._prepare_sources(images), self.resolve_classifier(classifier), detect_foreign
        )

    @staticmethod
    def list_images(directory: str | PathLike[str]) -> list[Path]:
        """Return the images below `directory`, in the order of the results for that directory."""
        return list_image_paths(Path(directory))

    def build_answer(self, prediction: Prediction, policy: Policy, top_k: int = 1) -> Answer:
        """Apply `policy` to `prediction` and return an `Answer`."""
        order, ranked = rank_classes(prediction.probabilities[None])
        candidate_count = int(policy.count_candidates(ranked, prediction.is_foreign)[0])
        names = [self.classes[index] for index in order[0, : max(candidate_count, top_k)]]
        top = dict(zip(names, ranked[0, :top_k].tolist(), strict=False))
        if candidate_count == 1:
            return Answer(names[0], top[names[0]], "accept", names[:1], top)
        reason: Reason = "out_of_distribution" if prediction.is_foreign else "low_confidence"
        return Answer(names[0], top[names[0]], "defer", names[:candidate_count], top, reason)

    def resolve_classifier(self, classifier: str | None) -> str:
        """Return `classifier`, or the selected one for None. An unknown name is an error."""
        if classifier and classifier not in self.classifiers:
            raise build_unknown_name_error("classifier", classifier, self.classifiers)
        return classifier or self.selected

    def decode_batches(
        self, sources: Iterable[Path | DecodedImage | str], with_thumbnails: bool = False
    ) -> Iterator[tuple[tuple[DecodedImage | str, ...], Tensor | None]]:
        """Decode `sources` in batches, and fill `DecodedImage.thumbnail` if `with_thumbnails`.

        Yields:
            Each source's image or error message, and the readable images as one uint8 tensor
            `[N, H, W, C]` on the device, or None if there are none.
        """
        size = self.manifest.image_size
        sources, sources_copy = tee(sources)
        decoder = replace(self.decoder, with_thumbnails=with_thumbnails)
        decoded = map(self._check_scaling, decoder.decode_all(sources), sources_copy)
        batch_size = int(np.clip(BATCH_PIXELS // size**2, 1, 128))
        while chunk := list(islice(decoded, min(MAX_CHUNK_BATCHES * batch_size, MAX_CHUNK_IMAGES))):
            for batch in batched(chunk, batch_size):
                images = [outcome.pixels for outcome in batch if not isinstance(outcome, str)]
                yield batch, torch.from_numpy(np.stack(images)).to(self.device) if images else None

    def _check_scaling(self, outcome: DecodedImage | str, source: object) -> DecodedImage | str:
        """Return `outcome`. Warn of the first image that does not fit the intensity range."""
        intensity = None if isinstance(outcome, str) else outcome.intensity
        if intensity and not self._has_warned_of_scaling and intensity.is_poorly_scaled():
            self._has_warned_of_scaling = True
            log_warning(
                f"Warning: {source if isinstance(source, Path) else 'an image'} has values from "
                f"{intensity.low:g} to {intensity.high:g}, but the model reads {intensity.black:g} "
                f"as black and {intensity.white:g} as white, so most of its contrast is lost. "
                "Check that the images have the bit depth of the training images."
            )
        return outcome

    def _prepare_sources(self, images: Images) -> Iterator[Path | DecodedImage | str]:
        return prepare_sources(images, self.decoder)

    def _iterate_predictions(
        self, images: Images, classifier: str | None, detect_foreign: bool
    ) -> Iterator[Prediction]:
        sources, sources_copy = tee(self._prepare_sources(images))
        name = self.resolve_classifier(classifier)
        outcomes = self._classify_sources(sources, name, detect_foreign)
        for index, (outcome, source) in enumerate(zip(outcomes, sources_copy, strict=True)):
            if isinstance(outcome, str):
                raise DataError(
                    f"{source if isinstance(source, Path) else f'Image {index}'}: {outcome}"
                )
            yield outcome

    def _classify_sources(
        self, sources: Iterable[Path | DecodedImage | str], classifier: str, detect_foreign: bool
    ) -> Iterator[Prediction | str]:
        pipeline = self.pipeline
        detect_foreign &= pipeline.novelty_detector is not None
        for batch, images in self.decode_batches(sources):
            if images is not None:
                with exact_inference():
                    features = pipeline.extract_required_features(
                        images, classifier, detect_foreign
                    )
                    probabilities = pipeline.classify_features(features, classifier).float().cpu()
                    mask = pipeline.find_foreign_images(features) if detect_foreign else None
                flags = [False] * len(images) if mask is None else mask.tolist()
                rows = map(Prediction, require_finite(probabilities).numpy(), flags)
            yield from (outcome if isinstance(outcome, str) else next(rows) for outcome in batch)
