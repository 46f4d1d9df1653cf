"""The most that the demo accepts. docs/demo.md lists these."""

MAX_UPLOAD_MB = 30
MAX_CLASSES = 100
MAX_PHOTOS = 2_000
MAX_HEAP = 500
MAX_KEPT_MB = 2_000  # of one visitor's photos in the temporary folder
MAX_LISTED = 20_000  # files in a chosen folder, photos or not
MAX_UNDO = 30  # each step holds a fitted model, which takes tens of MB at the limit of photos
MAX_VISITORS = 32
MAX_READING = 4  # photos being decoded at once; each page sends one at a time
LINGER_SECONDS = 30 * 60  # a reload, or a phone that went to its camera app, comes back within this
