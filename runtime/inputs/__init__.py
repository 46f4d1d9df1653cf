"""Read what users give: images, folders, label files and video."""
