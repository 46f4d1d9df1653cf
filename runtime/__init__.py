"""Teach, run and save a model of any kind, offline and without torch. docs/api.md is the reference."""

from fewclip.adapters.heads.registry import list_adapters
from fewclip.base.errors import Cancelled, FewclipError, FewclipWarning
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.classifier.explanation import Explanation
from fewclip.runtime.classifier.prediction import Prediction
from fewclip.runtime.classifier.report import Report
from fewclip.runtime.datasets.folders import labelled_frames, labelled_images
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.detector.detection import Detection, as_coco
from fewclip.runtime.detector.detector import Detector
from fewclip.runtime.detector.report import DetectionReport
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.engines.sessions import DeviceError
from fewclip.runtime.examples import Example
from fewclip.runtime.images.image import open_image
from fewclip.runtime.inspector.inspection import Inspection
from fewclip.runtime.inspector.inspector import Inspector
from fewclip.runtime.inspector.report import InspectionReport
from fewclip.runtime.kinds import edit, history, load, rollback
from fewclip.runtime.live_bundle import LiveBundle
from fewclip.runtime.model import Model
from fewclip.runtime.tools.sort import SortedPhoto, sort_photos

__all__ = [
    "Cancelled",
    "Classifier",
    "Detection",
    "DetectionReport",
    "Detector",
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
    "Model",
    "Prediction",
    "Report",
    "SortedPhoto",
    "as_coco",
    "clean_label",
    "edit",
    "history",
    "labelled_frames",
    "labelled_images",
    "list_adapters",
    "load",
    "open_image",
    "rollback",
    "sort_photos",
]
