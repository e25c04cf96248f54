"""The subword algorithms as graphs of TensorFlow core operations, and readers for their definition files."""
