"""Ways of training, as callbacks or as steps before and after the loop."""
