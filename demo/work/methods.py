"""The adapters that Compare offers, in a reader's words."""

from typing import NamedTuple


class Method(NamedTuple):
    title: str
    about: str
    trains: bool = False  # through the text tower, which takes about a minute, so only on request
    uses_labels: bool = True  # whether the class that a photo is filed under counts
    needs_text: bool = True  # whether it is refused where no class name was ever read


METHODS = {
    "auto": Method(
        "auto", "Weighs your photos and any names by how well each fits. The usual choice.", needs_text=False
    ),
    "zero-shot": Method("Zero-shot", "Reads the class names, and ignores your photos.", uses_labels=False),
    "mater": Method("MATeR", "Compares the photo with both the names and your photos."),
    "defo": Method("DeFo", "Learns its own descriptions from your photos.", trains=True),
    "linear-probe": Method(
        "Linear probe", "Draws straight borders between your photos, and ignores the names.", needs_text=False
    ),
    "tip-adapter": Method("Tip-Adapter", "Starts from the names, and lets the likest of your photos vote."),
    "tip-x": Method("Tip-X", "As Tip-Adapter, and photos that fit the names alike vote too."),
    "clip-adapter": Method("CLIP-Adapter", "Learns to adjust each photo so that it fits its class name."),
    "coop": Method("CoOp", "Learns the words that go before the class names.", trains=True),
    "target-optimization": Method("Target Optimization", "Learns better class names.", trains=True),
    "mater-text": Method(
        "MATeR, names only", "Uses your photos only to line up the names.", uses_labels=False
    ),
}
#: Compare folds the others away.
MAIN_METHODS = ("auto", "zero-shot", "mater", "defo")
