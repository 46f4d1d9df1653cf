"""Any other image tower, traced in torch, in float and in int8."""
