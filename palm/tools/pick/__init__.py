"""`palm pick`: the rows of a file that are most worth labelling."""
