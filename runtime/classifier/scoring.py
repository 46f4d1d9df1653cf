"""Gather a test set, from images or from rows of features, and hand it to the evaluation."""

from fewclip.base.arrays import Array
from fewclip.runtime.classifier import evaluation
from fewclip.runtime.classifier.answering import encode, picture_of
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.gathering import Labels, gather_images, labels_for
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.images.image import Images, source_name
from fewclip.runtime.progress import Progress
from fewclip.runtime.results import Report


def evaluate_images(
    fitted: Fitted, images: Images | None, labels: Labels | None, progress: Progress | None
) -> Report:
    """See `Classifier.evaluate`."""
    if images is None and labels is None:
        return evaluation.leave_one_out(fitted)
    (found, truths), state = gather_images(images, labels, None), fitted.state
    for label in dict.fromkeys(truths):
        state.index(label)

    def describe(i: int, picture: bool) -> tuple[str, None, bytes | None]:
        shown = preprocess.thumbnail(picture_of(fitted, found[i])) if picture else None
        return source_name(found[i]), None, shown

    return evaluation.on_test_set(fitted, encode(fitted, found, progress), truths, describe)


def evaluate_rows(fitted: Fitted, rows: Array, labels: Labels) -> Report:
    """See `Classifier.evaluate_embeddings`."""
    truths = labels_for(labels, len(rows), None)
    return evaluation.on_test_set(fitted, rows, truths, lambda i, _: (f"<vector {i}>", None, None))
