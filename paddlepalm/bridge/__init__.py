"""What joins the old objects to palm: shared weights, batches, updates and files."""
