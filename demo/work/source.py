"""What the demo was started on. It is all that visitors share."""

from dataclasses import dataclass
from pathlib import Path

from fewclip.runtime import Encoder


@dataclass(frozen=True)
class Source:
    encoder: Encoder
    bundle: Path | None = None
    slim: bool = False
    inspects: bool = False  # whether the bundle is an inspector
