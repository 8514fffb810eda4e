"""What surrounds the loop: its folder, checkpoints, identity and the model that is kept."""
