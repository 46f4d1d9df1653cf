"""What a visitor has taught, and each change to it. Nothing here knows of Gradio or HTML."""
