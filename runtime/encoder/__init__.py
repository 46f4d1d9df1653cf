"""Encode: an exported model's preprocessing, its towers, and the engines that run them."""
