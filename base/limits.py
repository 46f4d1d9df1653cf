"""The most that fewclip accepts. Each limit lies above real use and stops a mistake from filling memory."""

MAX_PIXELS = 250_000_000  # A 200-megapixel phone photo is 16320 x 12240.
MAX_FILE_BYTES = 2**31  # That photo as an uncompressed 48-bit TIFF is 1.2 GB.
MAX_CLASSES = 10_000
MAX_LABEL_LENGTH = 1_000  # Characters, in a label, a name or a template.
MAX_EXAMPLES = 1_000_000
MAX_TEMPLATES = 1_000
MAX_NAMES = 100  # For one class.
MAX_LIST_FILE_BYTES = 2**24  # A labels file or a templates file.
MAX_BOXES = 1_000  # In one image.
MAX_SUGGESTIONS = 1_000  # Photos to label next, at a time.
