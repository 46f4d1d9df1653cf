"""Teach, run and save a classifier, offline and without torch. docs/api.md is the reference."""

from fewclip.base.errors import Cancelled, FewclipError, FewclipWarning
from fewclip.runtime.classifier import Classifier
from fewclip.runtime.encoder import Encoder
from fewclip.runtime.engines.sessions import DeviceError
from fewclip.runtime.inputs.folders import labelled_images
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.inspection.results import Inspection, InspectionReport
from fewclip.runtime.inspector import Inspector
from fewclip.runtime.jobs.following import LiveBundle
from fewclip.runtime.jobs.sorting import sort_photos
from fewclip.runtime.opening import edit, load
from fewclip.runtime.results import Example, Explanation, Prediction, Report, SortedPhoto

__all__ = [
    "Cancelled",
    "Classifier",
    "DeviceError",
    "Encoder",
    "Example",
    "Explanation",
    "FewclipError",
    "FewclipWarning",
    "Inspection",
    "InspectionReport",
    "Inspector",
    "LiveBundle",
    "Prediction",
    "Report",
    "SortedPhoto",
    "edit",
    "labelled_images",
    "load",
    "open_image",
    "sort_photos",
]
