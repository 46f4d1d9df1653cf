"""A plain ViT's image graphs, in float and in int8."""
