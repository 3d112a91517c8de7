"""Using a trained model: generating and scoring, with no TensorFlow."""
