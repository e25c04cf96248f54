"""Training a student on the probabilities of a teacher. Only `run` and `teacher` require TensorFlow."""
