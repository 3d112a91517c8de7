"""Generation and scoring with a trained model, without TensorFlow. Start at generate.py."""
