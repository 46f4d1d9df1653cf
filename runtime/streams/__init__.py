"""Read a camera: a video, a stream, a pipe or a folder that fills."""
