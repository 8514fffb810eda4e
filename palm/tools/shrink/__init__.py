"""Making a trained model smaller and faster, within a stated loss of score."""
