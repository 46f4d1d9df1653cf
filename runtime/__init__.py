"""Teach, run and save a classifier, offline and without torch. docs/api.md is the reference."""

from fewclip.adapters.heads.registry import list_adapters
from fewclip.base.errors import Cancelled, FewclipError, FewclipWarning
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.datasets.folders import labelled_images
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.engines.sessions import DeviceError
from fewclip.runtime.images.image import open_image
from fewclip.runtime.inspector.inspector import Inspector
from fewclip.runtime.inspector.results import Inspection, InspectionReport
from fewclip.runtime.live_bundle import LiveBundle
from fewclip.runtime.opening import edit, load
from fewclip.runtime.results import Example, Explanation, Prediction, Report, SortedPhoto
from fewclip.runtime.tools.sort import sort_photos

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
    "list_adapters",
    "load",
    "open_image",
    "sort_photos",
]
