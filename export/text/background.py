"""Prompts for "something else". Without photos, an image is novel if these fit it as well as any class."""

_THINGS = """\
an object, something, a person, a hand, an animal, a bird, an insect, a fish, a plant, food, a drink, \
a vehicle, a building, a room, furniture, clothing, a tool, a machine, an electronic device, a toy, \
a musical instrument, sports equipment, a container, a landscape, a street, the sky, a document, a wall"""

BACKGROUND_PROMPTS = (
    *(f"a photo of {thing}." for thing in _THINGS.split(", ")),
    "a blank image.",
    "a completely black image.",
    "random noise.",
    "a very blurry photo.",
)
