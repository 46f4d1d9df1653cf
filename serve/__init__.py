"""Give a bundle's answers to other programs, over HTTP and MQTT. See docs/serve.md."""
