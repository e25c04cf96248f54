"""The serving graph, and its export to formats that run without this package: SavedModel and ONNX."""
