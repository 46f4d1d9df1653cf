"""What the browser gets: the templates, what fills them, the style and the script."""
