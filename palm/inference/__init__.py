"""From raw text to answers, for a model in training, a saved model or a bundle."""
