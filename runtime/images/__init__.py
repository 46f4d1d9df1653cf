"""Read a picture: any file, array or frame becomes what a viewer would show."""
