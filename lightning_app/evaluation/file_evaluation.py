"""Scoring a saved model on labelled image files, in one pass and in bounded memory."""

from pathlib import Path

import numpy as np

from datamodules.decoding.thumbnail import THUMBNAIL_BYTES
from datamodules.errors import DataError
from datamodules.progress import track_progress
from datamodules.samples import Entry, Samples, Skipped, hash_file, hash_pixels
from heads.numerics.precision import exact_inference
from lightning_app.devices import get_synchronized_time
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.data_summary import summarize_data
from lightning_app.evaluation.distinct import DistinctImages
from lightning_app.evaluation.leakage import find_copies
from lightning_app.evaluation.results import EvaluationSource, Results
from lightning_app.evaluation.scoring import Fields, build_results, score_unseen_images
from lightning_app.inference.pipeline import SOFTMAX, concatenate_features
from lightning_app.inference.predictor import Predictor


class FileEvaluation:
    """The predictions of every classifier of `predictor` on `entries`, which the constructor makes.

    Args:
        predictor: The saved model.
        root: The directory that the names of `entries` are relative to.
        entries: The labelled images.
        skipped: The files that are already left out. Unreadable ones are added.
        target_accuracy: For the deferral rules; None for the run's own.

    Attributes:
        samples: The readable images, with their thumbnails but without their pixels.
        classes: The model's classes.
        splits: All samples, as the split "test".
        duplicate_groups: An index that the copies of one picture share, `[sample_count]`.
        accumulators: The predictions, by classifier.
    """

    def __init__(
        self,
        predictor: Predictor,
        root: Path,
        entries: list[Entry],
        skipped: list[Skipped],
        target_accuracy: float | None,
    ) -> None:
        self._predictor, self.classes = predictor, predictor.classes
        self.accumulators = {
            name: PredictionAccumulator(
                predictor.pipeline.get_head(name),
                predictor.policy(name, target_accuracy),
                len(entries),
            )
            for name in predictor.classifiers
        }
        self._thumbnails = np.empty((len(entries), THUMBNAIL_BYTES), np.uint8)
        readable, digests = self._predict_entries(root, entries, skipped)
        if not readable:
            raise DataError(f"No image in {root} can be read. {': '.join(skipped[-1])}.")
        self.splits = {"test": np.arange(len(readable))}
        file_digests = [hash_file(root / entry.name) for entry in readable]
        no_pixels = np.empty(0, np.uint8)
        self.samples = Samples(
            readable, no_pixels, self.splits["test"], digests, skipped, file_digests
        )
        self.samples.thumbnails = self._thumbnails[: len(readable)]
        self.duplicate_groups, self._seen = find_copies(predictor.model, self.samples)

    def build_results(self, selected: str, run: Path, source: Path) -> Results:
        """Return the results, which name `selected`, and the paths `run` and `source`."""
        model, counts = self._predictor.model, None
        extra_scores: dict[str, Fields] = {}
        distinct = DistinctImages.from_split(self, "test")
        if seen := self._seen:
            distinct = DistinctImages(distinct.groups, ~(seen.train | seen.val))
            counts = {"train": int(seen.train.sum()), "val": int(seen.val.sum())}
            for name, accumulator in self.accumulators.items():
                extra_scores[name] = score_unseen_images(accumulator, distinct)
        evaluated = EvaluationSource(
            run=str(run.absolute()),
            folder=str(source.absolute()),
            seen=counts,
            seen_by_file=bool(seen and seen.by_file),
            seen_by_content=bool(seen and seen.by_content),
        )
        summary = summarize_data(self)
        summary.seen_counts = {"test": int((~distinct.is_unseen).sum())}
        return build_results(
            self.accumulators,
            extra_scores,
            summary,
            distinct,
            evaluated=evaluated,
            network=model.manifest.network.kind if model.manifest.network else None,
            selected=selected,
            failed={},
        )

    def _predict_entries(
        self, root: Path, entries: list[Entry], skipped: list[Skipped]
    ) -> tuple[list[Entry], list[str]]:
        """Fill the accumulators, and return the readable entries and the hashes of their pixels."""
        pipeline, device = self._predictor.pipeline, self._predictor.device
        class_indices = {name: index for index, name in enumerate(self.classes)}
        pending, digests = track_progress(entries, "Evaluating", len(entries)), []
        readable: list[Entry] = []
        paths = (root / entry.name for entry in entries)
        for batch, images in self._predictor.decode_batches(paths, with_thumbnails=True):
            labels = []
            for decoded, entry in zip(batch, pending, strict=False):
                if isinstance(decoded, str):
                    skipped.append(Skipped(entry.name, decoded))
                else:
                    assert decoded.thumbnail is not None
                    self._thumbnails[len(readable)] = decoded.thumbnail
                    readable.append(entry)
                    digests.append(hash_pixels(decoded.pixels))
                    labels.append(class_indices[entry.label])
            if images is None:
                continue
            start_time = get_synchronized_time(device)
            with exact_inference():
                features = pipeline.extract_features(images, pipeline.get_all_input_names())
            if SOFTMAX in self.accumulators:
                self.accumulators[SOFTMAX].seconds += get_synchronized_time(device) - start_time
            is_foreign = pipeline.find_foreign_images(features)
            for name, accumulator in self.accumulators.items():
                columns = concatenate_features(features, pipeline.input_names[name])
                accumulator.add_batch(columns, np.array(labels), is_foreign)
        next(pending, None)  # This ends the progress bar.
        return readable, digests
