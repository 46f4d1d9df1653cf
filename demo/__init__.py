"""The Gradio app, on the runtime's public names."""
